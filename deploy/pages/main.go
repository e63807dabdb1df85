// Pages writes Berth's man pages and shell completions into a directory.
package main

import (
	"errors"
	"log"
	"os"

	"github.com/spf13/cobra/doc"

	"github.com/berth-storage/berth/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: pages DIR")
	}
	dir, root := os.Args[1], cli.Command()
	root.DisableAutoGenTag = true
	if err := errors.Join(
		os.MkdirAll(dir+"/man", 0o755), os.MkdirAll(dir+"/completions", 0o755),
		doc.GenManTree(root, &doc.GenManHeader{Section: "8", Source: "Berth", Manual: "Berth"}, dir+"/man"),
		root.GenBashCompletionFileV2(dir+"/completions/berth", true),
		root.GenZshCompletionFile(dir+"/completions/_berth"),
		root.GenFishCompletionFile(dir+"/completions/berth.fish", true),
	); err != nil {
		log.Fatal(err)
	}
}
