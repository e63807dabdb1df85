package objects

import (
	"cmp"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// This file reads the parameters with which a class names Secrets.

// These say at which step kubelet delivers a Secret. Each starts the names of two parameters.
const (
	publishSecret = csiPrefix + "node-publish-secret"
	stageSecret   = csiPrefix + "node-stage-secret"
	expandSecret  = csiPrefix + "node-expand-secret"

	nameSuffix, namespaceSuffix = "-name", "-namespace"
)

// ParamKeySecret is the parameter that names the Secret with the passphrase of a class's encrypted volumes.
const ParamKeySecret = stageSecret + nameSuffix

// Secrets are those that a class names for one volume. Each is nil if the class names none.
type Secrets struct {
	// Publish is for a Flex driver. Stage has an encrypted volume's passphrase, and Expand may have it too.
	Publish, Stage, Expand *corev1.SecretReference
}

// annotationVariable matches a variable that stands for one of the claim's annotations.
var annotationVariable = regexp.MustCompile(`\$\{pvc\.annotations\['([^']+)'\]\}`)

// SecretsFor returns the Secrets that a class's parameters name for a claim, whose PV is to have the given name. The
// parameters may have the usual variables for those names. Only a Secret's name may depend on the claim's annotations,
// so that the claim's author cannot reach the Secrets of another namespace.
func SecretsFor(parameters map[string]string, claim *corev1.PersistentVolumeClaim, pv string) Secrets {
	variables := []string{"${pvc.namespace}", claim.Namespace, "${pvc.name}", claim.Name, "${pv.name}", pv}
	fill := strings.NewReplacer(variables...).Replace
	annotation := func(variable string) string {
		return cmp.Or(claim.Annotations[annotationVariable.FindStringSubmatch(variable)[1]], variable)
	}
	named := func(step string) *corev1.SecretReference {
		if parameters[step+nameSuffix] == "" {
			return nil
		}
		return &corev1.SecretReference{
			Name:      annotationVariable.ReplaceAllStringFunc(fill(parameters[step+nameSuffix]), annotation),
			Namespace: cmp.Or(fill(parameters[step+namespaceSuffix]), claim.Namespace),
		}
	}
	if !EncryptedByBerth(FromAttributes(parameters)) {
		return Secrets{Publish: named(publishSecret)}
	}
	return Secrets{named(publishSecret), named(stageSecret), named(expandSecret)}
}

// SecretAt returns the reference to the Secret "namespace/name", or nil for "".
func SecretAt(path string) *corev1.SecretReference {
	if namespace, name, found := strings.Cut(path, "/"); found {
		return &corev1.SecretReference{Namespace: namespace, Name: name}
	}
	return nil
}

// PathOf is the inverse of SecretAt.
func PathOf(secret *corev1.SecretReference) string {
	if secret == nil {
		return ""
	}
	return secret.Namespace + "/" + secret.Name
}

// secretKeys lists the parameters about Secrets that Berth acts on.
var secretKeys = []string{
	publishSecret + nameSuffix, publishSecret + namespaceSuffix, stageSecret + nameSuffix,
	stageSecret + namespaceSuffix, expandSecret + nameSuffix, expandSecret + namespaceSuffix,
}

// whySecretIgnored says why one of those parameters has no effect, or returns "" if it has one.
func whySecretIgnored(key string, parameters map[string]string) string {
	step := strings.TrimSuffix(strings.TrimSuffix(key, namespaceSuffix), nameSuffix)
	switch {
	case step != publishSecret && !EncryptedByBerth(FromAttributes(parameters)):
		return `it is for a bounded volume with encrypted: "true", and this one is not encrypted; ` + onlyAtMount
	case parameters[step+nameSuffix] == "" && key != step+nameSuffix:
		return step + nameSuffix + " is not set"
	}
	return ""
}

const onlyAtMount = "a driver gets a Secret only when it mounts, from " + publishSecret + nameSuffix
