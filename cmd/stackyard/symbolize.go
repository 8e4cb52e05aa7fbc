package main

import "github.com/spf13/cobra"

func symbolizeCommand(o *options) *cobra.Command { return &cobra.Command{Use: "symbolize"} }
