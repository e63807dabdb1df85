package flex

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// A Status is the outcome of a call.
type Status string

// The statuses. A driver reports the first three, and Berth infers the others.
const (
	Success      Status = "Success"
	NotSupported Status = "Not supported"
	Failure      Status = "Failure"
	UnknownVerb  Status = "unknown verb" // The driver printed usage text, or nothing.
	NoReply      Status = "no reply"
	TimedOut     Status = "timed out"
)

// A Reply is a driver's JSON answer.
type Reply struct {
	Status       string             `json:"status"`
	Message      text               `json:"message"`
	Device       text               `json:"device"`
	Attached     boolean            `json:"attached"`
	Capabilities map[string]boolean `json:"capabilities"`
	Options      map[string]text    `json:"options"`
}

// text is a string that a script may have left unquoted.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(t)) != nil {
		*t = text(data)
	}
	return nil
}

// boolean is a truth value that a script may have quoted.
type boolean bool

func (f *boolean) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseBool(strings.Trim(string(data), `"`))
	*f = boolean(value)
	if string(data) == "null" {
		return nil
	}
	return err
}

var separators = strings.NewReplacer(" ", "", "_", "", "-", "")

// verdict normalises the reply's status, and reports whether it was recognised. An unrecognised one is a Failure.
func (r Reply) verdict() (Status, bool) {
	switch separators.Replace(strings.ToLower(strings.TrimSpace(r.Status))) {
	case "success":
		return Success, true
	case "notsupported", "unsupported", "notimplemented", "unimplemented":
		return NotSupported, true
	case "failure", "failed", "error":
		return Failure, true
	}
	return Failure, false
}

// maxTries bounds the work that output full of braces can cause.
const maxTries = 2000

// findReply picks the reply out of a driver's output streams. An earlier stream wins a tie, so stdout goes first.
//
// An object with a recognised status beats a JSON log line, and one that starts its line beats one quoted within a
// line. Among equals a failure wins, since a script that reports one and forgets to exit has still failed. After that,
// the last object in the stream wins.
func findReply(streams ...[]byte) (best Reply, found bool) {
	bestRank := -1
	for _, stream := range streams {
		streamRank := -1
		var streamBest Reply
		for at, tries := 0, 0; tries < maxTries; tries++ {
			next := objectStart.FindIndex(stream[at:])
			if next == nil {
				break
			}
			at += next[0]
			var object json.RawMessage
			if json.NewDecoder(bytes.NewReader(stream[at:])).Decode(&object) != nil {
				at++
				continue
			}
			var reply Reply
			if json.Unmarshal(object, &reply) == nil && reply.Status != "" {
				tries = 0
				if rank := rankOf(reply, stream[:at]); rank >= streamRank {
					streamBest, streamRank = reply, rank
				}
			}
			at += len(object)
		}
		if streamRank > bestRank {
			best, bestRank = streamBest, streamRank
		}
	}
	return best, bestRank >= 0
}

var objectStart = regexp.MustCompile(`\{\s*"`)

// rankOf scores a candidate by the rules of findReply. Before is the output that precedes it.
func rankOf(reply Reply, before []byte) int {
	status, known := reply.verdict()
	if !known {
		return 0
	}
	rank := 1
	before = bytes.TrimRight(before, " \t")
	if len(before) == 0 || bytes.ContainsAny(before[len(before)-1:], "\n\r}") {
		rank += 2
	}
	if status == Failure {
		rank++
	}
	return rank
}

// usagePattern matches what scripts print for a verb that they do not know.
var usagePattern = regexp.MustCompile(`(?im)^\W*usage\b|\binvalid usage\b|\busage:|` +
	`\b(unknown|unsupported|invalid|unrecogni[sz]ed|no such|unhandled) ` +
	`(sub-?)?(command|verb|action|operation|op|call|method)\b|` +
	`\binvalid choice\b|\bnot implemented\b`)
