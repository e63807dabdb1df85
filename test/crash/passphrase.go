package crash

import (
	"fmt"
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
)

// Encrypted is a subject for the guest, which has device-mapper. Its key is in a Secret, so its first mount formats it.
var Encrypted = Subject{
	Name:    "encrypted with power cuts",
	Setup:   "echo 'keyMemory: 32Ki' >root/config.yaml; sync -f root",
	Objects: encryptedClass,
	Sizes:   small,
	Wiped:   "! ls /sys/block/dm-*",
	Cut:     true,
}

var encryptedClass = class("encrypted: 'true', csi.storage.k8s.io/node-stage-secret-name: key") +
	"\n---\n{kind: Secret, metadata: {name: key}, stringData: {encryptionPassphrase: even}}"

// runPassphrases changes a volume's passphrase to and fro, and rolls it back. Neither needs device-mapper, and nor does
// giving a raw volume its header, which the first try to mount it does.
func runPassphrases(t *testing.T, repo, log string) {
	testenv.Need(t, "cryptsetup")
	x := newTrialWithCuts(t, repo, log)
	x.write("class.yaml", encryptedClass)
	x.Must(t, `echo 'keyMemory: 32Ki' >root/config.yaml; printf even >even; printf odd >odd; berth apply -f class.yaml
		berth volume create source --size 1Mi --class c --block
		echo "{kind: Pod, metadata: {name: p}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: source}}],
			containers: [{name: c, volumeDevices: [{name: v, devicePath: /dev/v}]}]}}" | berth apply -f - || true
		berth delete pod p; berth volume export source -f whole; berth volume rm source
		berth volume import data -f whole --key-file even; berth snapshot create data --name s; sync -f root`)
	const opensWith = "cryptsetup open --test-passphrase root/pools/default/*.img --key-file "
	x.check = func(after string) {
		x.require(after, "the key file on record is not the one that opens it",
			opensWith+`"$(berth volume inspect data | awk '/^Encrypted/ {print $NF}')"
			[ $(cryptsetup luksDump root/pools/default/*.img | grep -c ': luks2') = 1 ]`)
	}
	x.runRounds(1, func() {
		key := []string{"even", "odd"}[x.round%2]
		x.step("volume rekey data --new-key-file " + key)
		x.step("volume rollback data@s --no-snapshot")
		x.require("the change", "the new passphrase does not open it", opensWith+key)
		x.require("the change", "the pool has another key file on record",
			fmt.Sprintf(`grep '"keyFile": ".*/%s"' root/pools/default/pvc-*.json`, key))
	})
	x.Must(t, "berth volume rm data --with-snapshots")
}
