package crash

// A Subject is one kind of volume, with the steps of its life.
type Subject struct {
	Name string
	// Setup is a shell line that runs once.
	Setup string
	// Source is the source of an inline volume. If it is empty, the pod uses a claim.
	Source string
	// Objects are applied with the claim. They are its class, named c, and any PV.
	Objects string
	Block   bool
	// Sizes has the claim's initial size. A second size is grown to while it is mounted, and a third while it is not.
	Sizes []string
	// Wiped, if set, is a shell line that must succeed once the claim has gone.
	Wiped string
	// Cut simulates a power cut at each kill, which loses whatever the root's filesystem had not synced.
	Cut bool
}

func class(parameters string) string {
	return "{kind: StorageClass, metadata: {name: c}, provisioner: berth.dev, allowVolumeExpansion: true, " +
		"parameters: {" + parameters + "}}"
}

func localPV(path string) string {
	return `{kind: StorageClass, metadata: {name: c}, provisioner: kubernetes.io/no-provisioner,
  allowVolumeExpansion: true}
---
{kind: PersistentVolume, metadata: {name: disk}, spec: {storageClassName: c, capacity: {storage: 8Mi},
  accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Delete, local: {path: ` + path + `}}}`
}

const exampleDrivers = `cp -r $REPO/examples/drivers plugins; chmod -R go-w plugins; mkdir -p array; ` +
	`echo BASE=$WORK/array | tee plugins/example~loop/settings >plugins/example~dir/settings`

const btrfsPool = `mkdir root pool; mkfs.btrfs -q --mixed $DRIVE; mount $DRIVE pool; btrfs quota enable pool; ` +
	`echo "pools: [{name: default, path: $WORK/pool}]" >root/config.yaml`

var small = []string{"8Mi", "16Mi", "24Mi"}

// Subjects has at least one subject for each driver that can be tested outside the guest.
var Subjects = []Subject{
	{Name: "ext4 with power cuts", Objects: class("wipe: zero"), Sizes: small, Cut: true},
	{Name: "btrfs", Objects: class("fsType: btrfs"), Sizes: []string{"16Mi", "240Mi"}},
	{
		Name:    "quota",
		Objects: class("layout: quota, logCollectCopy: true"),
		Sizes:   small[:2],
		Wiped:   `[ -z "$(ls pool)" ]`,
		Setup:   btrfsPool,
	},
	{Name: "raw", Objects: class(""), Sizes: small[:2], Block: true},
	{
		Name:   "mirrored",
		Source: `flexVolume: {driver: zopa.com/bounded-local, options: {size: 8, logCollectCopy: true}}`,
	},
	{Name: "empty directory", Source: "emptyDir: {}"},
	{Name: "host path", Setup: "mkdir host", Source: "hostPath: {path: $WORK/host}"},
	{
		Name:    "local directory",
		Setup:   "mkdir local",
		Objects: localPV("$WORK/local"),
		Sizes:   small[:1],
		Wiped:   `[ -z "$(ls -A local)" ]`,
	},
	{Name: "local drive", Objects: localPV("$DRIVE"), Sizes: small, Wiped: "cmp -n 33554432 $DRIVE /dev/zero"},
	{
		Name:    "flex that attaches",
		Setup:   exampleDrivers,
		Objects: class("driver: example/loop"),
		Sizes:   small[:2],
		Wiped:   `[ -z "$(ls -A array)" ]`,
	},
	{Name: "flex that mounts", Setup: exampleDrivers, Source: "flexVolume: {driver: example/dir, options: {name: d}}"},
}

// NFS is the subject for the guest, which has an export.
var NFS = Subject{
	Name:    "nfs",
	Objects: class("driver: nfs, server: 127.0.0.1, share: /scratch/export"),
	Sizes:   small[:1],
	Wiped:   "! ls -d /scratch/export/pvc-*",
}
