package manifest

import (
	"strings"
	"testing"
)

const statefulSet = `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {name: ignored, labels: {app: db}}
    spec:
      containers:
      - name: main
        volumeMounts:
        - {name: data, mountPath: /data}
      volumes:
      - {name: data, emptyDir: {}}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 1Gi}}
`

func readWorkload(t *testing.T, text string) (*Set, error) {
	t.Helper()
	set, err := read(text)
	if err != nil {
		t.Fatalf("a workload that is not run must not fail: %v", err)
	}
	_, err = set.AddWorkloadPod()
	return set, err
}

func TestAStatefulSetGivesItsFirstPod(t *testing.T) {
	set, err := readWorkload(t, statefulSet)
	if err != nil || len(set.Notes) > 0 {
		t.Fatal(err, set.Notes)
	}
	pod, claim := set.Pods[0], set.Claims[0]
	got := strings.Join([]string{
		pod.Namespace, pod.Name, pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName,
		claim.Namespace, claim.Name, claim.Labels["app"],
	}, " ")
	if got != "shop db-0 data-db-0 shop data-db-0 db" || len(pod.Spec.Volumes) != 1 {
		t.Errorf("got %s, with the volumes %v", got, pod.Spec.Volumes)
	}
}

func TestAClaimInTheFilesTakesPrecedenceOverItsTemplate(t *testing.T) {
	set, err := readWorkload(t, statefulSet+"---\n{kind: PersistentVolumeClaim, "+
		"metadata: {name: data-db-0, namespace: shop}, spec: {volumeName: mine, "+claimSpec+"}}")
	if err != nil || len(set.Claims) != 1 || set.Claims[0].Spec.VolumeName != "mine" {
		t.Errorf("got %v, %v", set.Claims, err)
	}
}

func TestOtherWorkloadsGiveAPodOfTheirName(t *testing.T) {
	for _, head := range []string{
		"apiVersion: apps/v1, kind: Deployment", "apiVersion: extensions/v1beta1, kind: DaemonSet", "kind: Job",
	} {
		set, err := readWorkload(t, "{"+head+", metadata: {name: w}, spec: {template: {spec: {containers: [{}]}}}}")
		if err != nil || set.Pods[0].Name != "w" || set.Pods[0].Namespace != "default" {
			t.Errorf("%s: got %v, %v", head, set.Pods, err)
		}
	}
	set, err := read("{apiVersion: batch.example.com/v1, kind: Job, metadata: {name: w}}")
	if err != nil || set.Workloads() > 0 {
		t.Errorf("another group's Job counts as a workload: %v", err)
	}
}

func TestMistakesInAWorkloadAreNamedWithItsFields(t *testing.T) {
	for _, c := range [][3]string{
		{"name: db,", "name: DB,", `3: StatefulSet "DB": metadata.name: "DB" is not a valid name`},
		{"mountPath: /data", "mountPath: /", "12: %.spec.containers[0].volumeMounts[0].mountPath: "},
		{"volumeMounts", "volumeMount", `11: %.spec.containers[0].volumeMount: unknown field; did you mean`},
		{"      containers:", "      initContainers:", "8: %.spec.containers: is missing"},
		{"[ReadWriteOnce]", "[]", `18: StatefulSet "db": spec.volumeClaimTemplates[0].spec.accessModes: is missing`},
		{"- metadata: {name: data}", "- metadata: {}", `"db": spec.volumeClaimTemplates[0].metadata.name: is missing`},
		{"ClaimTemplates", "ClaimTemplate", `did you mean "volumeClaimTemplates"?`},
		{"kind: StatefulSet", "kind: Deployment", `15: Deployment "db": spec.volumeClaimTemplates: claim`},
	} {
		want := strings.Replace(c[2], "%", `StatefulSet "db": spec.template`, 1)
		_, err := readWorkload(t, strings.Replace(statefulSet, c[0], c[1], 1))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got  %v\nwant %s", err, want)
		}
	}
}
