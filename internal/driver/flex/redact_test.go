package flex

import (
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/volume"
)

func TestSecretsAreRemovedHoweverEscaped(t *testing.T) {
	long := strings.Repeat("k3y/", maxEscaped)
	hide := redactor(volume.Secrets{
		"a": []byte("S3cr3t/p@ss word!"),
		"b": []byte("pässword1\n"),
		"c": []byte("it's"),
		"d": []byte(long),
		"e": {0xff, 'x', 'y'},
		"f": nil,
	})
	for _, printed := range []string{
		"S3cr3t/p@ss word!", "UzNjcjN0L3BAc3Mgd29yZCE=", "UzNjcjN0L3BAc3Mgd29yZCE%3D",
		"S3cr3t/p%40ss%20word%21", "S3cr3t%2Fp%40ss+word%21", `S3cr3t\/p@ss\ word\!`,
		"pässword1", `p\xc3\xa4ssword1`, `p\u00e4ssword1`, `p\\u00E4ssword1`, `it'\''s`, long, "\xffxy",
	} {
		if got := hide("as " + printed + " here"); got != "as [secret] here" {
			t.Errorf("%q became %q", printed, got)
		}
	}
}
