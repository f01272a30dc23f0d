package reference

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mesh.internal/onboarding/lab/promised"
)

// Commands returns the page of a program's commands and flags.
func Commands(root *cobra.Command, intro string) *Page {
	p := NewPage(root.Name()+".md", root.Name(), "the help in cmd/"+root.Name())
	p.Paragraph(intro)
	p.flags("Flag of every command", root.PersistentFlags())
	for _, cmd := range promised.Commands(root)[1:] {
		if cmd.Hidden || cmd.HasSubCommands() {
			continue
		}
		p.Paragraph("## " + strings.TrimPrefix(cmd.CommandPath(), root.Name()+" "))
		p.Paragraph(Code(cmd.UseLine()))
		p.Paragraph(sentence(cmp.Or(cmd.Long, cmd.Short)))
		p.flags("Flag", cmd.LocalFlags())
		p.Paragraph("```sh\n" + regexp.MustCompile(`(?m)^  `).ReplaceAllString(cmd.Example, "") + "\n```")
	}
	return p
}

func (p *Page) flags(heading string, flags *pflag.FlagSet) {
	if flags.HasAvailableFlags() {
		p.Table(heading, "Default", "Description")
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		name, byDefault := strings.TrimSpace("--"+flag.Name+" "+value), flag.DefValue
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if slices.Contains([]string{"false", "[]", "0", "0s"}, byDefault) {
			byDefault = ""
		}
		p.Row(name, Code(byDefault), capitalised(usage))
	})
}
