package account_test

import (
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/linux/account"
)

func TestParseTakesNamesAndNumbers(t *testing.T) {
	for text, want := range map[string][2]uint32{
		"root": {0, 0}, "root:": {0, 0}, "0:7": {0, 7}, "424242": {424242, 424242}, "424242:root": {424242, 0},
	} {
		if a, err := account.Parse(text); err != nil || [2]uint32{a.UID, a.GID} != want {
			t.Errorf("%q is %d:%d (%v), want %v", text, a.UID, a.GID, err, want)
		}
	}
	if a, _ := account.Parse("0"); a.Name != "root" || a.Home == "" {
		t.Errorf("user 0 is %+v, which lacks its name or its home", a)
	}
}

func TestParseNamesWhatItCannotFind(t *testing.T) {
	for text, want := range map[string]string{
		"": "write a user", ":0": "write a user", "no-such-user": `no user "no-such-user"`, "-1": `no user "-1"`,
		"4294967295": "no user", "0:no-such-group": `no group "no-such-group"`,
	} {
		if _, err := account.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
