package cli_test

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/cli"
)

func eachCommand(cmd *cobra.Command, f func(*cobra.Command)) {
	f(cmd)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			eachCommand(sub, f)
		}
	}
}

func TestEachCommandHasAnExampleWhoseFlagsExist(t *testing.T) {
	eachCommand(cli.Command(), func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("`%s` has no example of itself", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Example) {
			words := strings.Fields(line)
			if words[0] != "berth" {
				continue
			}
			shown, args, err := cli.Command().Find(words[1:])
			if err == nil && !strings.Contains(line, "$(") {
				err = shown.ParseFlags(args)
			}
			if err != nil {
				t.Errorf("the example %q: %v", line, err)
			}
		}
	})
}
