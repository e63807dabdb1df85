package flextool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/driver/flex"
	"github.com/berth-storage/berth/internal/volume"
)

const leftToCaller = "left to the caller"

func (c *checker) add(check string, verdict Verdict, detail string) {
	// A tolerated problem, such as logging to stdout, is reported only once.
	if verdict != Tolerated || !slices.ContainsFunc(c.findings, func(f Finding) bool { return f.Detail == detail }) {
		c.findings = append(c.findings, Finding{check, verdict, detail})
	}
}

// observe collects a call. A control call is not collected, since it only shows whether the driver knew the verb of the
// call before it.
func (c *checker) observe(r flex.Result) {
	if r.Verb() != flex.ControlVerb {
		c.calls = append(c.calls, r)
	} else if last := len(c.calls) - 1; last >= 0 && flex.SameAnswer(c.calls[last], r) {
		c.calls[last].Status = flex.UnknownVerb
	}
}

// judge reports a step and the calls that it made, and returns whether it worked.
func (c *checker) judge(check string, err error, detail string) bool {
	calls := c.calls
	c.calls = nil
	if err != nil {
		c.add(check, Fault, err.Error())
		return false
	}
	var outcomes []string
	for _, r := range calls {
		// The calls that follow init are Berth's own probes, which a kubelet does not make.
		isProbe := check == "init" && r.Verb() != "init"
		if fix := stockWouldFail(r); fix != "" && !isProbe {
			c.add(r.Verb(), Tolerated, fix)
		}
		outcome := string(r.Status)
		if r.Skipped() {
			outcome = leftToCaller
		}
		outcomes = append(outcomes, r.Verb()+": "+outcome)
	}
	c.add(check, OK, cmp.Or(detail, strings.Join(outcomes, ", "), leftToCaller))
	return true
}

// stockWouldFail says why a stock kubelet would fail a call that Berth accepted, and how to fix that. It returns "" if
// the kubelet would accept the call too.
func stockWouldFail(r flex.Result) string {
	switch {
	case r.Status == flex.UnknownVerb && r.Reply.Status != "":
		return `a stock kubelet fails on that; print {"status":"Not supported"} for a verb that you do not handle`
	case r.Status == flex.UnknownVerb || r.Status == flex.NoReply:
		return `a stock kubelet fails on output without a reply; ` +
			`print {"status":"Not supported"} for a verb that you do not handle, and {"status":"Success"} for init`
	case r.Status != flex.Success && r.Status != flex.NotSupported:
		return fmt.Sprintf("%v; a stock kubelet would stop here, so succeed, or answer Not supported", r.Err())
	case r.Reply.Status != string(r.Status):
		return fmt.Sprintf("a stock kubelet takes the status %q for a failure; spell it %q", r.Reply.Status, r.Status)
	case !r.Clean:
		return "a stock kubelet merges stdout and stderr and wants one JSON value, with unquoted booleans; " +
			"send all other output to a file"
	case r.Status == flex.Success && r.Code != 0:
		return fmt.Sprintf("a stock kubelet takes exit status %d for a failure; exit 0", r.Code)
	}
	return ""
}

// Save implements volume.Journal. A trial keeps nothing.
func (*checker) Save(volume.DriverState) error { return nil }

// Called implements volume.Journal. The checker observes calls in more detail.
func (*checker) Called(volume.Call) {}

// Note implements volume.Journal.
func (c *checker) Note(reason, message string) {
	switch reason {
	case flex.ReasonStillMounted:
		c.add("unmount", Fault,
			"it said Success and left the mount, which a stock kubelet never gets past; unmount before replying")
	case flex.ReasonNoDevice:
		c.add("device", Tolerated, "the device that it names is not there, so a stock kubelet fails; "+
			`wait for it in waitforattach or, if there is none, reply to init with "capabilities":{"attach":false}`)
	case flex.ReasonUnmountFailed:
		c.add("unmount", Tolerated, message)
	}
}
