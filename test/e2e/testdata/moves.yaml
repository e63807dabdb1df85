# The values for the tests of moves. The default pools are on XFS, and `lab-pools` mounts the others.
flexShims: false
moves: {evictPods: true, replaceClaims: true, forTenants: true, rate: 32Mi}
discovery: []
pools:
- {name: ext4, path: /var/lib/pools/ext4/berth}
- {name: btrfs, path: /var/lib/pools/btrfs/berth}
classes:
- {name: berth}
- {name: follows, parameters: {moveOnDrain: "true"}}
- {name: ext4, parameters: {pool: ext4, wipe: zero}}
- {name: quota, parameters: {pool: btrfs, layout: quota}}
- {name: xfs, parameters: {fsType: xfs}}
- {name: kept, reclaimPolicy: Retain}
snapshotClasses: [{name: berth, default: true, groups: true}]
controller: {releaseLostClaimsAfter: 0}
