# Its detach, wherever it is run, succeeds only once the old node can write no more.
# A storage array cuts the node off; this driver can only fail until the node lets go.
remoteDetach: true
