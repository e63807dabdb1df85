package policy

import (
	"strings"
	"testing"
)

func TestAnAnnotationDecidesWhetherAVolumeFollowsADrain(t *testing.T) {
	follows, stays := ParseParameters(map[string]string{"moveOnDrain": "true"}), ParseParameters(nil)
	for name, c := range map[string]struct {
		annotation *string
		class      *Class
		want       bool
		complaint  string
	}{
		"no class":         {},
		"no setting":       {class: stays},
		"the class":        {class: follows, want: true},
		"the claim alone":  {annotation: new(" True"), class: stays, want: true},
		"the claim's veto": {annotation: new("false"), class: follows},
		"a slip":           {annotation: new("flase"), class: follows, complaint: "does not follow a drain"},
	} {
		got, err := MovesOnDrain(c.annotation, c.class)
		if got != c.want || (err != nil) != (c.complaint != "") ||
			err != nil && !strings.Contains(err.Error(), c.complaint) {
			t.Errorf("%s: got %v and %v, want %v and %q", name, got, err, c.want, c.complaint)
		}
	}
}
