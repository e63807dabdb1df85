package flex

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth-storage/berth/internal/volume"
)

func TestInterpret(t *testing.T) {
	const ok, bad = `{"status":"Success"}`, `{"status":"Failure","message":"no disk"}`
	for _, c := range []struct {
		stdout, stderr string
		code           int
		want           Status
	}{
		{ok, "", 0, Success},
		{"", ok, 0, Success},
		{"INFO starting\n" + ok + "\ndone", "warning {x}", 0, Success},
		{"no newline" + ok, "", 0, Success},
		{"{\n  \"Status\": \"success\"\n}\n", "", 0, Success},
		{`{"level":"info","status":"starting"}` + "\n" + ok + "\n" + `{"status":"idle"}`, "", 0, Success},
		{"last time: " + bad + "\n" + ok, "", 0, Success},
		{ok + "\n" + `{"log":` + bad + `}`, "", 0, Success},
		{ok, "+ echo '" + bad + "'", 0, Success},
		{bad + "\n" + ok, "", 0, Failure},
		{"will print " + ok + "\n" + bad, "", 0, Failure},
		{ok, "", 1, Failure},
		{`{"status":"pending"}`, "", 0, Failure},
		{`{"status":"Not supported"}`, "", 1, NotSupported},
		{"", "", 0, UnknownVerb},
		{"", "Invalid usage. Usage:\n\tdriver init", 1, UnknownVerb},
		{`{"status":"Failure","message":"Unknown command"}`, "", 1, UnknownVerb},
		{`{"status":"Failure","message":"iscsiadm: invalid operation"}`, "", 1, Failure},
		{"", "iscsiadm: cannot reach the portal", 1, NoReply},
		{`{"status":"Failure","message":"said "usage: x""}`, "", 1, NoReply},
		{ok, "", -1, NoReply},
	} {
		reply, found := findReply([]byte(c.stdout), []byte(c.stderr))
		if got := interpret(reply, found, []byte(c.stdout+c.stderr), c.code, volume.Modern); got != c.want {
			t.Errorf("%q, %q and exit %d: %s, want %s", c.stdout, c.stderr, c.code, got, c.want)
		}
	}
	if reply, found := findReply([]byte(ok)); interpret(reply, found, nil, 1, volume.Legacy) != Success {
		t.Error("a legacy driver's Success must beat its exit status")
	}
}

func TestReplyIsFoundAmongNoise(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		_ = flag.Set("rapid.seed", "1")
	}
	noise := rapid.SliceOf(rapid.OneOf(
		rapid.StringMatching(`[a-z{}\[\]":, \\]{0,30}x`),
		rapid.SampledFrom([]string{
			`{"level":"debug","status":"busy"}`,
			`sent {"status":"Success"}`,
			`got {"status":"Failure"}`,
			`{"open":"`,
			"\xff\x00",
		}),
	))
	rapid.Check(t, func(t *rapid.T) {
		want := Reply{
			Status:  rapid.SampledFrom([]string{"Success", "Failure", "Not supported"}).Draw(t, "status"),
			Message: text(rapid.String().Draw(t, "message")),
		}
		encoded, _ := json.MarshalIndent(want, "", rapid.SampledFrom([]string{"", "  "}).Draw(t, "indent"))
		drawNoise := func(label string) string { return strings.Join(noise.Draw(t, label), "\n") }
		streams := [][]byte{
			fmt.Appendf(nil, "%s\n%s\n%s", drawNoise("before"), encoded, drawNoise("after")),
			[]byte(drawNoise("other")),
		}
		if rapid.Bool().Draw(t, "on stderr") {
			streams[0], streams[1] = streams[1], streams[0]
		}
		if got, found := findReply(streams...); !found || got.Status != want.Status || got.Message != want.Message {
			t.Fatalf("found %+v in %q", got, streams)
		}
	})
}

func FuzzFindReply(f *testing.F) {
	f.Add([]byte(`log {"status":"Success","capabilities":{"attach":"false"}}`))
	f.Add([]byte(strings.Repeat(`{"a":`, 500)))
	f.Fuzz(func(t *testing.T, output []byte) {
		if reply, found := findReply(output); found != (reply.Status != "") {
			t.Fatalf("found is %t for %+v", found, reply)
		}
		// Whatever the other stream holds, a plain failure is never taken for success.
		reply, _ := findReply(output, []byte(`{"status":"Failure"}`))
		if status, _ := reply.verdict(); status != Failure {
			t.Fatalf("a failure was read as %s", status)
		}
	})
}

func TestRedactor(t *testing.T) {
	hide := redactor(volume.Secrets{"password": []byte(`hun"ter2`), "empty": nil})
	got := hide(`hun"ter2 aHVuInRlcjI= hun\"ter2 {"kubernetes.io/secret/other":"c2VjcmV0"} stays`)
	if want := `[secret] [secret] [secret] {"kubernetes.io/secret/other":"[secret]"} stays`; got != want {
		t.Errorf("got %s", got)
	}
}
