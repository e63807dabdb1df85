package api

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/validation"
)

// TestVersion1 holds every later build to what version 1 stored: its fields and its names.
func TestVersion1(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.json")
	var a Assignment
	var before, after map[string]any
	if err := errors.Join(err, json.Unmarshal(stored, &a), json.Unmarshal(stored, &before)); err != nil {
		t.Fatal(err)
	}
	written, _ := json.Marshal(a.Copy())
	_ = json.Unmarshal(written, &after)
	if diff := cmp.Diff(before, after); diff != "" {
		t.Error(diff)
	}
	if name := Name(Attach, a.Spec.Volume.ID, a.Spec.Node); name != a.Name {
		t.Errorf("its name would now be %s", name)
	}
}

func TestALongNodeNameFitsALabel(t *testing.T) {
	long := strings.Repeat("rack.", 30)
	a, b := TopologyValue(long+"a"), TopologyValue(long+"b")
	if a == b || len(validation.IsValidLabelValue(a)) > 0 ||
		len(validation.IsDNS1123Subdomain(ReportName(long+"a"))) > 0 {
		t.Errorf("got %s and %s", a, b)
	}
}
