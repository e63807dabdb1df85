package api

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestALongNodeNameFitsALabel(t *testing.T) {
	long := strings.Repeat("rack.", 30)
	a, b := TopologyValue(long+"a"), TopologyValue(long+"b")
	if a == b || len(validation.IsValidLabelValue(a)) > 0 ||
		len(validation.IsDNS1123Subdomain(ReportName(long+"a"))) > 0 {
		t.Errorf("got %s and %s", a, b)
	}
}
