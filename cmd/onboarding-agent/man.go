package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man", Hidden: true, Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			out, root := cmd.OutOrStdout(), cmd.Root()
			fmt.Fprintf(out, ".TH ONBOARDING-AGENT 8\n.SH NAME\nonboarding-agent \\- %s\n.SH DESCRIPTION\n%s\n", roff(root.Short), roff(root.Long))
			fmt.Fprintf(out, ".SH OPTIONS\n.nf\n%s.fi\n.SH COMMANDS\n", roff(root.PersistentFlags().FlagUsagesWrapped(72)))
			describeCommands(out, root)
		},
	}
}

func describeCommands(out io.Writer, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.HasSubCommands() {
			describeCommands(out, cmd)
		} else if cmd.IsAvailableCommand() && cmd.Example != "" {
			text := cmd.Long
			if text == "" {
				text = cmd.Short + "."
			}
			fmt.Fprintf(out, ".SS %s\n%s\n.PP\n.nf\n%s\n%s\n.fi\n", roff(cmd.UseLine()),
				roff(text), roff(cmd.LocalFlags().FlagUsagesWrapped(72)), roff(cmd.Example))
		}
	}
}

func roff(text string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n.", "\n\\&.", "\n'", "\n\\&'").Replace(text)
}
