"""Networks, trees and linear models behind one protocol."""
