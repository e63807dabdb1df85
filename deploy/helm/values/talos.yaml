# Values for Talos. UNTESTED: they follow its documentation, and have never been run there.
# Talos has no shell, so Flex drivers and wipe commands cannot run there. Only /var is writable.
# For a drive of its own, make a user volume named berth, and list it:
# pools: [{name: fast, path: /var/mnt/berth/pool}]
root: /var/lib/berth
flexShims: false
