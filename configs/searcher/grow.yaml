# autoctr search searcher=grow
kind: grow
seedlings: 4 # architectures of one block, before any is grown further
beam: 4 # the best architectures that share the next steps
candidates: 30 # extensions that the guider chooses from
