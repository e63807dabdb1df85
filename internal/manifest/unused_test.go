package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
)

// Each of these makes a valid manifest with more fields in one place.
func podWith(fields string) string { return "{kind: Pod, metadata: {name: p}, spec: {" + fields + "}}" }

func containerWith(fields string) string {
	return podWith("volumes: [{name: v}], containers: [{name: c, " + fields + "}]")
}

func mountWith(fields string) string {
	return containerWith("volumeMounts: [{name: v, mountPath: /v, " + fields + "}]")
}

func volumeWith(fields string) string { return podWith("volumes: [{name: v, " + fields + "}]") }

func securityWith(fields string) string { return podWith("securityContext: {" + fields + "}") }

const claimSpec = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"

func claimWith(metadata, spec string) string {
	return fmt.Sprintf("{kind: PersistentVolumeClaim, metadata: {name: c, %s}, spec: {%s, %s}}",
		metadata, claimSpec, spec)
}

func pvWith(metadata, spec string) string {
	return fmt.Sprintf("{kind: PersistentVolume, metadata: {name: p, %s}, "+
		"spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, %s}}", metadata, spec)
}

func csiWith(fields string) string {
	return pvWith("", "csi: {driver: berth.dev, volumeHandle: h, "+fields+"}")
}

func snapshotWith(spec string) string {
	return "{kind: VolumeSnapshot, metadata: {name: s}, spec: {" + spec + "}}"
}

func classWith(fields string) string {
	return "{kind: StorageClass, metadata: {name: s}, " + fields + "}"
}

// A verdict sorts the fields of one API type. The lists are separated by spaces.
type verdict struct {
	// honoured fields have their effect. Those that are structs need a verdict too.
	honoured string
	// unrelated fields do not concern volumes, or are a server's record.
	unrelated string
	// noted and refused map a field to a manifest that sets it.
	noted, refused map[string]string
}

type examples = map[string]string

const containerOnly = `image workingDir ports envFrom env resizePolicy restartPolicy restartPolicyRules livenessProbe
	readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy stdin
	stdinOnce tty`

// skippedSources are volume types that Berth does not provide.
func skippedSources(manifest func(source string) string, names string) examples {
	all := examples{}
	for name := range strings.FieldsSeq(names + ` gcePersistentDisk awsElasticBlockStore iscsi glusterfs rbd cinder
		cephfs flocker fc azureFile vsphereVolume quobyte azureDisk photonPersistentDisk portworxVolume
		scaleIO storageos`) {
		all[name] = manifest(name + ": {}")
	}
	return all
}

var verdicts = map[reflect.Type]verdict{
	reflect.TypeFor[metav1.ObjectMeta](): {
		honoured: "name generateName namespace labels annotations",
		unrelated: `selfLink uid resourceVersion generation creationTimestamp deletionTimestamp
			deletionGracePeriodSeconds managedFields`,
		noted: examples{
			"finalizers":      claimWith("finalizers: [example.com/backup]", ""),
			"ownerReferences": claimWith("ownerReferences: [{kind: StatefulSet, name: s}]", ""),
		},
	},
	reflect.TypeFor[corev1.Pod](): {honoured: "kind apiVersion metadata spec", unrelated: "status"},
	reflect.TypeFor[corev1.PodSpec](): {
		honoured: "volumes initContainers containers serviceAccountName securityContext",
		unrelated: `restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy nodeSelector
			automountServiceAccountToken nodeName hostNetwork hostPID hostIPC shareProcessNamespace imagePullSecrets
			hostname subdomain affinity schedulerName tolerations hostAliases priorityClassName priority dnsConfig
			readinessGates runtimeClassName enableServiceLinks preemptionPolicy overhead topologySpreadConstraints
			setHostnameAsFQDN os schedulingGates resourceClaims hostnameOverride schedulingGroup evictionResponders`,
		noted: examples{
			"serviceAccount": podWith("serviceAccount: a"),
			"hostUsers":      podWith("hostUsers: false"),
			"ephemeralContainers": podWith(
				"ephemeralContainers: [{name: e, volumeMounts: [{name: v, mountPath: /v}]}]"),
			"resources": podWith(
				"resources: {limits: {memory: 1Gi}}, volumes: [{name: v, emptyDir: {medium: Memory}}]"),
		},
	},
	reflect.TypeFor[corev1.Container](): {
		honoured:  "name command args volumeMounts volumeDevices securityContext",
		unrelated: containerOnly,
		noted:     examples{"resources": containerWith("resources: {limits: {ephemeral-storage: 1Gi}}")},
	},
	reflect.TypeFor[corev1.VolumeMount](): {
		honoured: "name readOnly recursiveReadOnly mountPath subPath mountPropagation bindMountOptions",
		refused:  examples{"subPathExpr": mountWith("subPathExpr: a")},
	},
	reflect.TypeFor[corev1.VolumeDevice](): {honoured: "name devicePath"},
	reflect.TypeFor[corev1.PodSecurityContext](): {
		honoured:  "seLinuxOptions runAsUser runAsGroup supplementalGroups fsGroup fsGroupChangePolicy",
		unrelated: "windowsOptions runAsNonRoot sysctls seccompProfile appArmorProfile",
		noted: examples{
			"supplementalGroupsPolicy": securityWith("supplementalGroupsPolicy: Merge"),
			"seLinuxChangePolicy":      securityWith("seLinuxChangePolicy: Recursive"),
		},
	},
	reflect.TypeFor[corev1.SELinuxOptions](): {
		honoured: "level",
		noted: examples{
			"user": securityWith("seLinuxOptions: {user: u}"),
			"role": securityWith("seLinuxOptions: {role: r}"),
			"type": securityWith("seLinuxOptions: {type: t}"),
		},
	},
	reflect.TypeFor[corev1.SecurityContext](): {
		honoured: "runAsUser runAsGroup",
		unrelated: `capabilities privileged windowsOptions runAsNonRoot readOnlyRootFilesystem allowPrivilegeEscalation
			procMount seccompProfile appArmorProfile`,
		noted: examples{"seLinuxOptions": containerWith(
			"volumeMounts: [{name: v, mountPath: /v}], securityContext: {seLinuxOptions: {level: s0}}")},
	},
	reflect.TypeFor[corev1.Volume](): {
		honoured: "name hostPath emptyDir nfs persistentVolumeClaim flexVolume csi ephemeral " +
			"configMap secret downwardAPI projected",
		noted: skippedSources(volumeWith, "gitRepo image"),
	},
	reflect.TypeFor[corev1.ConfigMapVolumeSource]():   {honoured: "name items defaultMode defaultUser optional"},
	reflect.TypeFor[corev1.SecretVolumeSource]():      {honoured: "secretName items defaultMode defaultUser optional"},
	reflect.TypeFor[corev1.DownwardAPIVolumeSource](): {honoured: "items defaultMode defaultUser"},
	reflect.TypeFor[corev1.ProjectedVolumeSource]():   {honoured: "sources defaultMode defaultUser"},
	reflect.TypeFor[corev1.VolumeProjection](): {
		honoured: "configMap secret downwardAPI",
		noted: examples{
			"serviceAccountToken": mounted("projected: {sources: [{serviceAccountToken: {path: a}}]}"),
			"clusterTrustBundle":  mounted("projected: {sources: [{clusterTrustBundle: {path: a}}]}"),
			"podCertificate":      mounted("projected: {sources: [{podCertificate: {keyPath: a}}]}"),
		},
	},
	reflect.TypeFor[corev1.ConfigMapProjection]():   {honoured: "name items optional"},
	reflect.TypeFor[corev1.SecretProjection]():      {honoured: "name items optional"},
	reflect.TypeFor[corev1.DownwardAPIProjection](): {honoured: "items"},
	reflect.TypeFor[corev1.KeyToPath]():             {honoured: "key path mode user"},
	reflect.TypeFor[corev1.DownwardAPIVolumeFile](): {honoured: "path fieldRef resourceFieldRef mode user"},
	reflect.TypeFor[corev1.ObjectFieldSelector]():   {honoured: "fieldPath", unrelated: "apiVersion"},
	reflect.TypeFor[corev1.ResourceFieldSelector](): {honoured: "containerName resource divisor"},
	reflect.TypeFor[corev1.ConfigMap](): {
		honoured: "kind apiVersion metadata data binaryData",
		noted:    examples{"immutable": "{kind: ConfigMap, metadata: {name: c}, immutable: true}"},
	},
	reflect.TypeFor[corev1.HostPathVolumeSource](): {honoured: "path type"},
	reflect.TypeFor[corev1.EmptyDirVolumeSource](): {
		honoured: "medium sizeLimit",
		noted:    examples{"mode": volumeWith("emptyDir: {mode: 0700}")},
	},
	reflect.TypeFor[corev1.NFSVolumeSource]():                   {honoured: "server path readOnly"},
	reflect.TypeFor[corev1.PersistentVolumeClaimVolumeSource](): {honoured: "claimName readOnly"},
	reflect.TypeFor[corev1.FlexVolumeSource]():                  {honoured: "driver fsType secretRef readOnly options"},
	reflect.TypeFor[corev1.LocalObjectReference]():              {honoured: "name"},
	reflect.TypeFor[corev1.CSIVolumeSource](): {
		honoured: "driver readOnly fsType volumeAttributes nodePublishSecretRef",
	},
	reflect.TypeFor[corev1.EphemeralVolumeSource]():         {honoured: "volumeClaimTemplate"},
	reflect.TypeFor[corev1.PersistentVolumeClaimTemplate](): {honoured: "metadata spec"},

	reflect.TypeFor[corev1.PersistentVolumeClaim](): {honoured: "kind apiVersion metadata spec", unrelated: "status"},
	reflect.TypeFor[corev1.PersistentVolumeClaimSpec](): {
		honoured: "accessModes selector resources volumeName storageClassName volumeMode dataSource dataSourceRef",
		noted:    examples{"volumeAttributesClassName": claimWith("", "volumeAttributesClassName: fast")},
	},
	reflect.TypeFor[corev1.TypedLocalObjectReference](): {honoured: "apiGroup kind name"},
	reflect.TypeFor[corev1.TypedObjectReference](): {
		honoured: "apiGroup kind name",
		refused: examples{
			"namespace": claimWith("", "dataSourceRef: {kind: PersistentVolumeClaim, name: a, namespace: b}"),
		},
	},
	reflect.TypeFor[snapshotv1.VolumeSnapshot](): {honoured: "kind apiVersion metadata spec", unrelated: "status"},
	reflect.TypeFor[snapshotv1.VolumeSnapshotSpec](): {
		honoured: "source",
		noted: examples{
			"volumeSnapshotClassName": snapshotWith(
				"volumeSnapshotClassName: a, source: {persistentVolumeClaimName: a}",
			),
		},
	},
	reflect.TypeFor[snapshotv1.VolumeSnapshotSource](): {
		honoured: "persistentVolumeClaimName",
		refused:  examples{"volumeSnapshotContentName": snapshotWith("source: {volumeSnapshotContentName: a}")},
	},
	reflect.TypeFor[corev1.VolumeResourceRequirements](): {
		honoured: "requests",
		noted: examples{
			"limits": strings.Replace(claimWith("", ""), "requests", "limits: {storage: 2Gi}, requests", 1),
		},
	},
	reflect.TypeFor[metav1.LabelSelector]():            {honoured: "matchLabels matchExpressions"},
	reflect.TypeFor[metav1.LabelSelectorRequirement](): {honoured: "key operator values"},

	reflect.TypeFor[corev1.PersistentVolume](): {honoured: "kind apiVersion metadata spec", unrelated: "status"},
	reflect.TypeFor[corev1.PersistentVolumeSpec](): {
		honoured: `capacity accessModes claimRef persistentVolumeReclaimPolicy storageClassName mountOptions volumeMode
			nodeAffinity hostPath nfs flexVolume local csi`,
		noted:   examples{"volumeAttributesClassName": pvWith("", "local: {path: /a}, volumeAttributesClassName: a")},
		refused: skippedSources(func(source string) string { return pvWith("", source) }, ""),
	},
	reflect.TypeFor[corev1.ObjectReference](): {
		honoured: "namespace name", unrelated: "kind apiVersion uid resourceVersion fieldPath",
	},
	reflect.TypeFor[corev1.VolumeNodeAffinity]():         {honoured: "required"},
	reflect.TypeFor[corev1.NodeSelector]():               {honoured: "nodeSelectorTerms"},
	reflect.TypeFor[corev1.NodeSelectorTerm]():           {honoured: "matchExpressions matchFields"},
	reflect.TypeFor[corev1.NodeSelectorRequirement]():    {honoured: "key operator values"},
	reflect.TypeFor[corev1.LocalVolumeSource]():          {honoured: "path fsType"},
	reflect.TypeFor[corev1.FlexPersistentVolumeSource](): {honoured: "driver fsType secretRef readOnly options"},
	reflect.TypeFor[corev1.SecretReference]():            {honoured: "name namespace"},
	reflect.TypeFor[corev1.CSIPersistentVolumeSource](): {
		honoured: "driver volumeHandle readOnly fsType volumeAttributes nodePublishSecretRef nodeStageSecretRef",
		noted: examples{
			"controllerPublishSecretRef": csiWith("controllerPublishSecretRef: {name: a}"),
			"controllerExpandSecretRef":  csiWith("controllerExpandSecretRef: {name: a}"),
			"nodeExpandSecretRef":        csiWith("nodeExpandSecretRef: {name: a}"),
		},
	},

	reflect.TypeFor[storagev1.StorageClass](): {
		honoured: `kind apiVersion metadata provisioner parameters reclaimPolicy mountOptions allowVolumeExpansion
			volumeBindingMode`,
		noted: examples{"allowedTopologies": classWith("provisioner: berth.dev, allowedTopologies: [{}]")},
	},
}

func TestEveryFieldIsAccountedFor(t *testing.T) {
	queue := []reflect.Type{
		reflect.TypeFor[corev1.Pod](), reflect.TypeFor[corev1.PersistentVolumeClaim](),
		reflect.TypeFor[corev1.PersistentVolume](), reflect.TypeFor[storagev1.StorageClass](),
		reflect.TypeFor[corev1.ConfigMap](), reflect.TypeFor[snapshotv1.VolumeSnapshot](),
	}
	for i := 0; i < len(queue); i++ {
		api, v := queue[i], verdicts[queue[i]]
		judged := slices.Concat(strings.Fields(v.honoured+" "+v.unrelated),
			slices.Collect(maps.Keys(v.noted)), slices.Collect(maps.Keys(v.refused)))
		for _, name := range judged {
			if fieldsOf(api)[name] == nil {
				t.Errorf("%s has no field %s", api.Name(), name)
			}
		}
		for name, index := range fieldsOf(api) {
			if !slices.Contains(judged, name) {
				t.Errorf("%s.%s is new: honour, note or refuse it, or list it as unrelated", api.Name(), name)
			}
			inner, isStruct := structIn(api.FieldByIndex(index).Type)
			if isStruct && slices.Contains(strings.Fields(v.honoured), name) && !slices.Contains(queue, inner) {
				queue = append(queue, inner)
			}
		}
	}
	if len(queue) != len(verdicts) {
		t.Errorf("%d types can be reached, and %d have a verdict", len(queue), len(verdicts))
	}
}

// structIn returns the struct that a field holds, unless that is written as one value.
func structIn(t reflect.Type) (reflect.Type, bool) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t, t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

func expectNote(t *testing.T, manifest, want string) {
	t.Helper()
	set, err := read(manifest)
	if err != nil {
		t.Errorf("%s: %v", manifest, err)
	} else if len(set.Notes) != 1 || !strings.Contains(set.Notes[0], want) {
		t.Errorf("%s: got the notes %q, want one with %q", manifest, set.Notes, want)
	}
}

func TestFieldsAreNotedOrRefusedAsListed(t *testing.T) {
	for _, v := range verdicts {
		for name, manifest := range v.noted {
			expectNote(t, manifest, strings.Replace(name, "resources", "the pod's limit", 1))
		}
		for name, manifest := range v.refused {
			if _, err := read(manifest); err == nil || !strings.Contains(err.Error(), "spec") {
				t.Errorf("%s is not refused: %v", name, err)
			}
		}
	}
}

const (
	mountOptions = `annotations: {volume.beta.kubernetes.io/mount-options: "ro,discard"}`
	oldClass     = "annotations: {volume.beta.kubernetes.io/storage-class: a}"
)

func TestValuesWithoutEffectAreNoted(t *testing.T) {
	for _, c := range [][2]string{
		{mountWith("mountPropagation: Bidirectional"), "does not reach the host"},
		{mountWith("mountPropagation: HostToContaner"), `did you mean "HostToContainer"?`},
		{mountWith("mountPropagation: HostToContainer, readOnly: true, recursiveReadOnly: Enabled"),
			"keeps later mounts out"},
		{mountWith("recursiveReadOnly: Enabled"), "add readOnly: true"},
		{mountWith("recursiveReadOnly: Disabled, readOnly: true"), "always covers"},
		{mountWith("bindMountOptions: [noexec, sync]"), "only noexec"},
		{mountWith("quantum: true"), "volumeMounts[0].quantum: skipped"},
		{volumeWith("emptyDir: {quantum: true}"), "emptyDir.quantum: skipped"},
		{volumeWith("csi: {driver: berth.dev, volumeAttributes: {csi.storage.k8s.io/fsType: xfs}}"), "did you mean"},
		{volumeWith("ephemeral: {volumeClaimTemplate: {metadata: {name: a}, spec: {" + claimSpec + "}}}"),
			"named after the pod"},
		{claimWith(oldClass, "storageClassName: b"), "spec.storageClassName: has no effect"},
		{claimWith(mountOptions, ""), "use mountOptions of a class"},
		{claimWith("annotations: {volume.beta.kubernetes.io/storageclass: a}", ""), "does not know this annotation"},
		{claimWith(`annotations: {berth.dev/parameters: '{"csi.storage.k8s.io/fsType":"xfs"}'}`, ""), "did you mean"},
		{claimWith("annotations: {berth.dev/protect: 'true'}", ""), `did you mean "berth.dev/protected"?`},
		{claimWith("annotations: {berth.dev/Protected: 'true'}", ""), `did you mean "berth.dev/protected"?`},
		{claimWith("annotations: {berth.io/protected: 'true'}", ""), `did you mean "berth.dev/protected"?`},
		{claimWith("annotations: {breth.dev/protected: 'true'}", ""), `did you mean "berth.dev/protected"?`},
		{claimWith("annotations: {berth.dev/keep-forever: 'true'}", ""), "does not know this annotation"},
		{claimWith("annotations: {berth.dev/auto-grow-to: 1Gi}", ""), "belongs on a PersistentVolume"},
		{claimWith("labels: {berth.dev/protected: 'true', berth.dev/team: a}", ""), "not as a label"},
		{pvWith("annotations: {berth.dev/protected: 'true'}", "local: {path: /a}"), "on a PersistentVolumeClaim"},
		{pvWith(oldClass, "local: {path: /a}, storageClassName: b"), "spec.storageClassName: has no effect"},
		{pvWith("annotations: {pv.beta.kubernetes.io/gid: '5'}", "local: {path: /a}"), "supplementalGroups"},
		{pvWith(mountOptions, "local: {path: /}"), "the option discard has no effect"},
		{pvWith(mountOptions, "flexVolume: {driver: a/b}"), "only to the filesystems of local and nfs"},
		{pvWith(mountOptions, "nfs: {server: s, path: /a}, mountOptions: [hard]"), "takes precedence"},
		{pvWith("", "hostPath: {path: /a}, mountOptions: [ro]"), "bound as it is"},
		{pvWith("", "local: {path: /a}, volumeMode: Block, mountOptions: [ro]"), "is not mounted"},
		{pvWith("", "local: {path: /a}, mountOptions: [rshared]"), "rshared has no effect"},
		{csiWith("nodeStageSecretRef: {name: a}, nodePublishSecretRef: {name: b}"), "nodeStageSecretRef: has no"},
		{csiWith("volumeAttributes: {wipe: zero}"), "parameter of a class"},
		{csiWith("fsType: ext4, volumeAttributes: {fsType: xfs}"), "the filesystem xfs has no effect"},
		{classWith("provisioner: berth.dev, parameters: {csi.storage.k8s.io/fsType: xfs}"), "did you mean"},
		{classWith("provisioner: kubernetes.io/no-provisioner, parameters: {wipe: zero, fsType: xfs}"),
			"parameters.fsType"},
		{"{kind: StorageClass, provisioner: a, metadata: {name: s, annotations: {" +
			objects.DefaultClassKey + ": ture}}}",
			"neither true nor false"},
		{classWith("provisioner: kubernetes.io/no-provisioner, mountOptions: [ro]"), "in each PersistentVolume"},
	} {
		expectNote(t, c[0], c[1])
	}
}

func TestWhatAClusterAddsIsNotNoted(t *testing.T) {
	set, err := read(strings.Join([]string{
		mountWith("mountPropagation: None, recursiveReadOnly: Disabled"),
		claimWith("finalizers: [kubernetes.io/pvc-protection], annotations: {pv.kubernetes.io/bind-completed: 'yes', "+
			"volume.kubernetes.io/selected-node: a, example.com/volume: a}", ""),
		pvWith(mountOptions, "nfs: {server: s, path: /a}, mountOptions: [ro, discard]"),
	}, "\n---\n"))
	if err != nil || len(set.Notes) > 0 {
		t.Fatalf("got %v and %+v", err, set)
	}
}

func TestMountOptionsAnnotationIsHonoured(t *testing.T) {
	for source, want := range map[string][]string{
		"nfs: {server: s, path: /a}": {"ro", "discard"},
		"local: {path: /}":           {"ro"},
		"flexVolume: {driver: a/b}":  nil, // A Flex driver would refuse mount options.
	} {
		set, err := read(pvWith(mountOptions, source))
		if err != nil {
			t.Fatal(err)
		}
		if got := set.PVs[0].Spec.MountOptions; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", source, got, want)
		}
	}
}

func TestNotesDoNotCountAsObjects(t *testing.T) {
	set := NewSet()
	set.Notes = make([]string, MaxObjects)
	if err := set.Add("f", []byte(clean)); err != nil {
		t.Fatal(err)
	}
}
