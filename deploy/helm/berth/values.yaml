image:
  repository: localhost/berth
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The namespace that Berth runs in, if that is not the release's.
namespace: ""
# Make that namespace too, with the labels that let it run privileged pods. Uninstalling leaves it in place.
createNamespace: false
# Let Berth's two service accounts use the SecurityContextConstraints that their pods need.
openShift: false

# Directories on each node. The agent sees them at the same paths.
root: /var/lib/berth
kubeletDir: /var/lib/kubelet
pluginDir: /usr/libexec/kubernetes/kubelet-plugins/volume/exec
collectDir: /var/log/collection

# As in the configuration file. A pool named "default" is in the root unless it is listed.
# Name a directory on a pool's disk, not its mount point, and create it on each node that has the disk.
# keepFree is a size or a percentage. It is 20% for a pool on kubelet's filesystem, and otherwise 0.
pools: []
# - {name: fast, path: /mnt/nvme/berth, keepFree: 10Gi}
discovery: []
# - {path: /mnt/disks, class: drives}
wipeCommands: {}
# The memory that it takes to derive an encrypted volume's key from a new passphrase. An agent derives two at a time.
# keyMemory: 64Mi

# What anybody who can write a Pod may ask for in it, without a claim.
inline:
  drivers: [bounded]
  maxSize: 16Gi
  # No ResourceQuota counts these volumes. Where tenants share nodes, set the following too.
  # pools: [default]      # the pools that they may be in
  # maxTotal: 64Gi        # for all of them on one node, lingering ones included
  # maxCleanupDelay: 1h   # how long one may outlive its pod

# Install the built-in drivers for kubelet's flexVolume sources.
flexShims: false
driverTimeout: 2m

# Each may have: default, parameters, mountOptions, allowedTopologies, reclaimPolicy,
# volumeBindingMode and allowVolumeExpansion. Each discovery class gets one by itself.
# Kubernetes lets few of these change: delete the StorageClass first, which harms no volume.
classes:
- name: berth

# VolumeSnapshotClasses, for a cluster that has Kubernetes' snapshot resources. Each may have: default, labels,
# deletionPolicy and parameters (thin and maxPause). With groups, it is a VolumeGroupSnapshotClass too.
snapshotClasses: []
# - {name: berth, default: true, groups: true}

# Moves between nodes. Drains, and volumes that no pod has, need neither of the two rights.
moves:
  # Let the controller evict the pod of a volume that `kubectl berth move` or `evacuate` has copied.
  evictPods: false
  # Let it delete a claim and make it anew, for `kubectl berth import`.
  replaceClaims: false
  # Let those who may edit a namespace make and delete its VolumeMoves. Those who may view it can always see them.
  forTenants: false
  # The most that a node sends to others each second, and the most that it receives, such as 100Mi. 0 is no limit.
  rate: 0
  # The TCP port at which the other nodes reach one, only while it has something to send.
  port: 9812

metrics:
  # The agent uses its node's network. When this is off, it listens there on loopback only.
  enabled: false
  port: 9811

probes:
  enabled: true
  periodSeconds: 10
  failureThreshold: 6

node:
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  priorityClassName: system-node-critical
  # This resolves a Service's name as an NFS server. With Default, the node's own resolver is used.
  dnsPolicy: ClusterFirstWithHostNet
  resources:
    requests: {cpu: 10m, memory: 64Mi}

controller:
  # The second one stands by, so that volumes still move when the first one's node dies.
  replicas: 2
  # Classes whose hand-written local PVs are wiped when released with the policy Delete.
  wipeClasses: []
  # Delete a claim whose Node has not existed for this long. 0 is never.
  releaseLostClaimsAfter: 0
  # Take an unwanted volume from a node that is not Ready after this long. 0 is never.
  maxWaitForUnmount: 6m
  # Stand in for Kubernetes' attach/detach controller, which must be off.
  replaceAttachDetach: false
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}
