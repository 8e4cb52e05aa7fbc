package main

import "github.com/spf13/cobra"

func serveCommand(o *options) *cobra.Command {
	return group("serve", "Run one service until stopped", serveRunnerCommand(o))
}
