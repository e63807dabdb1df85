//go:build e2e

// Package upgrade_test checks that today's program takes over a machine from the released one.
// Run it with `make test-upgrade`, which builds the release. The cluster's upgrade is in test/e2e.
//
// In the scripts, berth is today's program, $OLD is the release, and $OLD_FAILPOINTS is the release built with
// failure points. They have one command beyond those of package script:
//
//	keeps-json OLD NEW    fail unless the JSON file NEW has every field of the JSON file OLD
package upgrade_test

import (
	"errors"
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/script"
)

func TestMain(m *testing.M) { script.Main(m) }

func TestUpgrade(t *testing.T) {
	release := os.Getenv("RELEASE")
	if release == "" {
		testenv.Missing(t, errors.New("needs the release; run `make test-upgrade`"))
	}
	params := script.Params(t, "testdata", "../..")
	params.Cmds["keeps-json"] = keepsJSON
	setUp := params.Setup
	params.Setup = func(env *testscript.Env) error {
		env.Setenv("OLD", release+"/berth")
		env.Setenv("OLD_FAILPOINTS", release+"/berth-failpoints")
		return setUp(env)
	}
	testscript.Run(t, params)
}
