package crash

import (
	"fmt"
	"testing"

	"github.com/berth-storage/berth/test/script"
)

// runSecretUpdate mounts a volume that shows a Secret, updates it and unmounts it.
func runSecretUpdate(t *testing.T, repo, log string) {
	x := &trial{Machine: script.NewMachine(t, repo), t: t, log: log}
	const secret = "{kind: Secret, metadata: {name: s}, stringData: {file: %s, %[1]s: %[1]s}}"
	x.write("old.yaml", fmt.Sprintf(secret, "old"))
	x.write("new.yaml", fmt.Sprintf(secret, "new"))
	x.write("pod.yaml", "{kind: Pod, metadata: {name: p}, spec: {volumes: [{name: v, secret: {secretName: s}}], "+
		"containers: [{name: c, volumeMounts: [{name: v, mountPath: /v}]}]}}")
	x.check = func(after string) {
		x.checkPod(after)
		x.require(after, "the volume does not show exactly the Secret that is stored",
			`berth get pod p || exit 0; v=$(berth get secret s -o wide | grep -o 'old\|new'); `+
				`cd "$(berth path p v)" && [ "$(cat -- *)" = $v$v ] && [ $(ls -A | wc -l) = 4 ]`)
	}
	x.runRounds(1, func() {
		x.step("apply -f old.yaml -f pod.yaml")
		x.step("apply -f new.yaml")
		x.check("the update")
		x.step("delete -f pod.yaml")
		x.checkPod("the end")
	})
}
