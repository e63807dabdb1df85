package objects

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClaimParameters returns the parameters that a claim with these annotations adds to its class's. Beside an error it
// returns those that could be read.
func ClaimParameters(annotations map[string]string) (parameters map[string]string, err error) {
	text, given := annotations[ClaimParametersKey]
	if !given {
		return map[string]string{}, nil
	}
	if err := json.Unmarshal([]byte(text), &parameters); err != nil {
		return parameters, fmt.Errorf("annotation %s: %w", ClaimParametersKey, err)
	}
	return parameters, nil
}

// SetClaimParameters records the parameters that a claim adds to its class's.
func SetClaimParameters(claim *corev1.PersistentVolumeClaim, parameters map[string]string) {
	text, _ := json.Marshal(parameters) // Strings always encode.
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, ClaimParametersKey, string(text))
}
