# Its detach frees the disk for another node, wherever it is run. Say this only of a
# driver whose detach also stops the old node's writes, as a storage array's does.
remoteDetach: true
