//go:build e2e

package e2e_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A protocolCase has two managed nodes, and a name for its volume and first pod.
type protocolCase struct {
	stage
	name, a, b string
}

func newCase(t *testing.T, l *lab) protocolCase {
	name := strings.ToLower(strings.NewReplacer("TestProtocol/", "", "/", "-", "_", "-").Replace(t.Name()))
	c := protocolCase{stage{l, t}, name, name + "-a", name + "-b"}
	c.node(c.a, true)
	c.node(c.b, true)
	return c
}

// TestProtocol holds Kubernetes' controller and Berth's to the same expectations,
// seen only through the API server.
func TestProtocol(t *testing.T) {
	l := controlPlane(t)
	for _, which := range []string{"stock", "berth"} {
		_, stop := l.start(t, which)
		t.Run(which, func(t *testing.T) {
			for name, f := range map[string]func(protocolCase){
				"life": testLife, "move": testMove, "many nodes": testManyNodes, "failure": testFailure, "finished pods": testFinishedPods,
				"out of service": testOutOfService, "left alone": testLeftAlone, "ephemeral": testEphemeral, "migrated": testMigrated,
				"exclusion only": testExclusionOnly, "blanked use": testBlankedUse,
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					f(newCase(t, l))
				})
			}
		})
		stop()
	}
	t.Run("takeover", func(t *testing.T) { testTakeover(newCase(t, l)) })
}

// settle gives the controller time to do what it must not: it has it attach and
// detach another volume first.
func (c protocolCase) settle() {
	name := "settle-" + strings.ToLower(rand.Text())
	c.node(name, true)
	c.pod(
		name,
		name,
		corev1.VolumeSource{
			ISCSI: &corev1.ISCSIVolumeSource{TargetPortal: "portal", IQN: "iqn.2001-04.com.example:" + name},
		},
	)
	unique := "kubernetes.io/iscsi/portal:iqn.2001-04.com.example:" + name + ":0"
	c.awaitListed(name, unique, true)
	c.remove(name, 0)
	c.awaitListed(name, unique, false)
}

func (c protocolCase) expect(holds bool, what string) {
	c.t.Helper()
	if !holds {
		c.t.Fatal("expected that " + what)
	}
}

func (c protocolCase) awaitListed(node, name string, listed bool) {
	c.t.Helper()
	await(c.t, name+" in the status of "+node, func() bool { return c.listed(node, name) == listed })
}

func (c protocolCase) awaitEvent(pod, reason string) (message string) {
	await(c.t, reason, func() bool {
		events := must[*corev1.EventList](
			c.t,
		)(
			c.Core.Events("default").
				List(c.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod + ",reason=" + reason}),
		)
		for _, e := range events.Items {
			message += e.Message
		}
		return message != ""
	})
	return message
}

// answer plays the attacher.
func (c protocolCase) answer(name, status string) *storagev1.VolumeAttachment {
	c.t.Helper()
	await(c.t, "the VolumeAttachment", func() bool { return c.attachment(name) != nil })
	patch(c.stage, c.Storage.VolumeAttachments(), name, `{"metadata": {"finalizers": ["example.com/attacher"]}}`)
	patch(c.stage, c.Storage.VolumeAttachments(), name, `{"status": `+status+`}`, "status")
	return c.attachment(name)
}

func (c protocolCase) on(node string) string { return attachmentName(c.name, vendor, node) }

// serve has the case's volume attached to a node, and used there.
func (c protocolCase) serve(node string) {
	c.t.Helper()
	c.use(node, uniqueName(c.name))
	c.answer(c.on(node), `{"attached": true, "attachError": null}`)
	c.awaitListed(node, uniqueName(c.name), true)
}

func (c protocolCase) running(mode corev1.PersistentVolumeAccessMode) {
	c.volume(c.name, csiSource(vendor, c.name), mode)
	c.pod(c.name, c.a, ofClaim(c.name))
	c.serve(c.a)
}

func (c protocolCase) stands(node string) {
	c.t.Helper()
	c.settle()
	a := c.attachment(c.on(node))
	c.expect(a != nil && a.DeletionTimestamp == nil && c.listed(node, uniqueName(c.name)), "the attachment stands")
}

func (c protocolCase) awaitDetaching(node string) {
	c.t.Helper()
	await(c.t, "the detach", func() bool { return c.attachment(c.on(node)).DeletionTimestamp != nil })
	c.expect(!c.listed(node, uniqueName(c.name)), "the withdrawal comes before the detach")
}

func (c protocolCase) finishDetach(node string) {
	patch(c.stage, c.Storage.VolumeAttachments(), c.on(node), `{"metadata": {"finalizers": null}}`)
}

func testLife(c protocolCase) {
	c.pod(c.name, c.a, ofClaim(c.name))
	c.volume(c.name, csiSource(vendor, c.name), corev1.ReadWriteOnce)
	a := c.answer(c.on(c.a), `{"attached": false}`)
	c.expect(
		a.Spec.Attacher == vendor && a.Spec.NodeName == c.a && *a.Spec.Source.PersistentVolumeName == c.name,
		"the VolumeAttachment names attacher, node and PV",
	)
	c.settle()
	c.expect(!c.listed(c.a, uniqueName(c.name)), "an unconfirmed attachment is not listed")
	c.serve(c.a)
	c.awaitEvent(c.name, "SuccessfulAttachVolume")
	status := must[*corev1.Node](c.t)(c.Core.Nodes().Get(c.t.Context(), c.a, metav1.GetOptions{})).Status
	c.expect(
		len(status.VolumesInUse) == 1 && len(status.Conditions) == 1 && status.VolumesAttached[0].DevicePath == "",
		"the rest of the status is as it was",
	)
	c.remove(c.name, 0)
	c.stands(c.a)
	c.use(c.a)
	c.awaitDetaching(c.a)
	c.finishDetach(c.a)
}

func testMove(c protocolCase) {
	c.running(corev1.ReadWriteOnce)
	c.pod(c.name+"-next", c.b, ofClaim(c.name))
	c.expect(strings.Contains(c.awaitEvent(c.name+"-next", "FailedAttachVolume"), c.name), "the event names the holder")
	c.remove(c.name, 0)
	c.use(c.a)
	c.awaitDetaching(c.a)
	c.settle()
	c.expect(c.attachment(c.on(c.b)) == nil, "only its disappearance proves a detach")
	c.finishDetach(c.a)
	c.serve(c.b)
}

func testManyNodes(c protocolCase) {
	c.running(corev1.ReadWriteMany)
	c.pod(c.name+"-too", c.b, ofClaim(c.name))
	c.serve(c.b)
	c.stands(c.a)
}

func testFailure(c protocolCase) {
	c.volume(c.name, csiSource(vendor, c.name), corev1.ReadWriteOnce)
	c.pod(c.name, c.a, ofClaim(c.name))
	c.answer(c.on(c.a), `{"attached": false, "attachError": {"message": "the array is full"}}`)
	c.expect(
		strings.Contains(c.awaitEvent(c.name, "FailedAttachVolume"), "the array is full"),
		"the event has the attacher's words",
	)
	c.serve(c.a)
}

func testFinishedPods(c protocolCase) {
	c.running(corev1.ReadWriteOnce)
	state := func(state string) {
		patch(
			c.stage,
			c.Core.Pods("default"),
			c.name,
			`{"status": {"phase": "Running", "containerStatuses": [{"name": "main", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": `+state+`}]}}`,
			"status",
		)
	}
	state(`{"running": {}}`)
	c.remove(c.name, 1)
	c.use(c.a)
	patch(
		c.stage,
		c.Core.Nodes(),
		c.a,
		`{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`,
		"status",
	)
	time.Sleep(2 * time.Second) // past its grace
	c.stands(c.a)
	state(`{"terminated": {"exitCode": 0}}`)
	c.awaitDetaching(c.a)
}

func testOutOfService(c protocolCase) {
	c.running(corev1.ReadWriteOnce)
	patch(
		c.stage,
		c.Core.Nodes(),
		c.a,
		`{"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}}`,
	)
	c.stands(c.a) // the pod must go first
	c.remove(c.name, 0)
	c.awaitDetaching(c.a)
}

func testLeftAlone(c protocolCase) {
	driver := c.name + ".example.com"
	must[*storagev1.CSIDriver](c.t)(c.Storage.CSIDrivers().Create(c.t.Context(),
		&storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: driver},
			Spec:       storagev1.CSIDriverSpec{AttachRequired: new(false)},
		}, metav1.CreateOptions{}),
	)
	c.node(c.name, false)
	c.settle()
	c.volume(c.name, csiSource(vendor, c.name), corev1.ReadWriteOnce)
	c.volume(c.name+"-free", csiSource(driver, c.name), corev1.ReadWriteOnce)
	c.pod(c.name, c.name, ofClaim(c.name))
	c.pod(c.name+"-free", c.a, ofClaim(c.name+"-free"))
	c.settle()
	c.expect(c.attachment(c.on(c.name)) == nil, "a node without the annotation is left alone")
	c.expect(c.attachment(attachmentName(c.name, driver, c.a)) == nil, "a driver without attachRequired is left alone")
}

func testEphemeral(c protocolCase) {
	source := corev1.VolumeSource{
		Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{
				Spec: newClaim("", "", corev1.ReadWriteOnce).Spec,
			},
		},
	}
	pod := c.pod(c.name, c.a, source)
	c.volume(
		c.name+"-v0",
		csiSource(vendor, c.name),
		corev1.ReadWriteOnce,
		metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)},
	)
	c.serve(c.a)
}

func testMigrated(c protocolCase) {
	const driver = "ebs.csi.aws.com"
	must[*storagev1.CSINode](c.t)(c.Storage.CSINodes().Create(c.t.Context(), &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{
			Name:        c.a,
			Annotations: map[string]string{corev1.MigratedPluginsAnnotationKey: "kubernetes.io/aws-ebs"},
		},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: c.a}}},
	}, metav1.CreateOptions{}))
	c.settle()
	kept, own := "vol-1"+c.name, "vol-2"+c.name
	c.volume(
		c.name,
		corev1.PersistentVolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: kept}},
		corev1.ReadWriteOnce,
	)
	c.pod(
		c.name,
		c.a,
		ofClaim(c.name),
		corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: own}},
	)
	for _, id := range []string{kept, own} {
		a := c.answer(attachmentName(id, driver, c.a), `{"attached": true}`)
		c.expect(
			(a.Spec.Source.InlineVolumeSpec != nil) == (id == own),
			"only a pod's own volume has an inlineVolumeSpec",
		)
		c.awaitListed(c.a, "kubernetes.io/csi/"+driver+"^"+id, true)
	}
}

func testExclusionOnly(c protocolCase) {
	iqn := "iqn.2001-04.com.example:" + c.name
	for suffix, v := range map[string]struct {
		source corev1.PersistentVolumeSource
		unique string
	}{
		"-iscsi": {corev1.PersistentVolumeSource{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: "portal:3260", IQN: iqn, Lun: 3}}, "kubernetes.io/iscsi/portal:3260:" + iqn + ":3"},
		"-wwn":   {corev1.PersistentVolumeSource{FC: &corev1.FCVolumeSource{TargetWWNs: []string{c.name, "2"}, Lun: new(int32(1))}}, "kubernetes.io/fc/[" + c.name + " 2]:1"},
		"-wwid":  {corev1.PersistentVolumeSource{FC: &corev1.FCVolumeSource{WWIDs: []string{c.name}}}, "kubernetes.io/fc/[" + c.name + "]"},
	} {
		name := c.name + suffix
		c.volume(name, v.source, corev1.ReadWriteOnce)
		c.pod(name, c.a, ofClaim(name))
		c.awaitListed(c.a, v.unique, true)
		c.pod(name+"-next", c.b, ofClaim(name))
		c.settle()
		c.expect(!c.listed(c.b, v.unique), "it is on one node")
		c.remove(name, 0)
		c.awaitListed(c.b, v.unique, true)
		c.expect(!c.listed(c.a, v.unique), "it has left the first")
	}
}

func testBlankedUse(c protocolCase) {
	c.running(corev1.ReadWriteOnce)
	c.use(c.a)
	c.stands(c.a)
}

// testTakeover hands one attachment from each controller to the other.
func testTakeover(c protocolCase) {
	_, stop := c.start(c.t, "stock")
	c.running(corev1.ReadWriteOnce)
	uid := c.attachment(c.on(c.a)).UID
	for _, which := range []string{"berth", "stock"} {
		stop()
		_, stop = c.start(c.t, which)
		c.stands(c.a)
		c.expect(c.attachment(c.on(c.a)).UID == uid, which+" keeps the attachment")
	}

	// Berth warns while both run.
	_, stopBerth := c.start(c.t, "berth")
	defer stopBerth()
	time.Sleep(time.Second) // events have whole seconds
	c.pod(c.name+"-next", c.b, ofClaim(c.name))
	c.awaitEvent(c.name+"-next", "TwoAttachDetachControllers")
	stop()

	// It detaches what stock attached, even once the PV has gone.
	c.remove(c.name+"-next", 0)
	c.remove(c.name, 0)
	c.sh(c.t, "kubectl patch pv "+c.name+` -p '{"metadata": {"finalizers": null}}'; kubectl delete pv `+c.name)
	c.use(c.a)
	c.awaitDetaching(c.a)
}
