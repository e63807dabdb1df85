package api

import (
	"testing"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

func TestAssignmentsKeepTheNamesThatTheReleaseGave(t *testing.T) {
	if name := AssignmentName(berthv1.Attach, "disk", "node1"); name != "attach-24629803cc254deef55f543d" {
		t.Errorf("an attachment's name is %s", name)
	}
	if name := ReportName("node1"); name != "report-node1" {
		t.Errorf("a report's name is %s", name)
	}
}
