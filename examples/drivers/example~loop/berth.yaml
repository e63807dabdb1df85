# Say this only of a driver whose detach, wherever it is run, succeeds only once the old
# node can write no more, as a storage array's does. For this one that holds only where
# all nodes share one kernel, as in test/lab/cluster.sh.
# remoteDetach: true
