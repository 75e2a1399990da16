"""The default search: features, blocks and recipes together, with trees and a linear model beside them."""
