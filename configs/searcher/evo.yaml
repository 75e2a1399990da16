# autoctr search searcher=evo
kind: evo
population: 100 # p; smaller while the run has few trials
max_age: 200 # q; shrinks with the population; null for no threshold
age_weight: 1.0 # mu_1
loss_weight: 0.1 # mu_2
cost_weight: 0.1 # mu_3
intensity: 10 # lambda
neighbours: 100 # mutants that the guider chooses from
guider: rank # rank, regression or random
objective: null # as in Table 4, in place of the weights: any of a (age), r (loss) and c (cost), such as ar
