package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodekiln/nodekiln/agent"
	"github.com/nodekiln/nodekiln/cli"
)

const commandsIntro = `# Commands

<!-- "make generate" writes this page from the programs' own help. -->

"nodekiln" runs on your own machine, and "nodekiln-agent" runs on a node, as root. Each also has "version" and "completion".
[Output, exit codes and files](usage.md) says what all commands have in common.
`

func commandsPage() string {
	var page strings.Builder
	page.WriteString(strings.ReplaceAll(commandsIntro, `"`, "`"))
	describe(&page, cli.Root())
	describe(&page, agent.Commands())
	return page.String()
}

func describe(page *strings.Builder, cmd *cobra.Command) {
	if cmd.Hidden {
		return
	}
	if cmd.Runnable() {
		fmt.Fprintf(page, "\n## %s\n\n%s.\n\n", cmd.CommandPath(), cmd.Short)
		cmd.InheritedFlags() // this merges them into Flags
		fmt.Fprintf(page, "```sh\n%s\n\n# For example:\n", cmd.UseLine())
		for line := range strings.Lines(cmd.Example + "\n") {
			page.WriteString(strings.TrimPrefix(line, "  "))
		}
		page.WriteString("```\n")
		listFlags(page, cmd.Flags())
	}
	for _, child := range cmd.Commands() {
		describe(page, child)
	}
}

func listFlags(page *strings.Builder, flags *pflag.FlagSet) {
	if !flags.HasAvailableFlags() {
		return
	}
	page.WriteString("\n| Flag | Meaning | Default |\n|---|---|---|\n")
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		value, meaning := pflag.UnquoteUsage(flag)
		written := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			written = "-" + flag.Shorthand + ", " + written
		}
		var preset string
		if !slices.Contains([]string{"", "false", "[]", "0", "0s"}, flag.DefValue) {
			preset = "`" + flag.DefValue + "`"
		}
		cell := strings.NewReplacer("|", `\|`).Replace
		fmt.Fprintf(page, "| `%s` | %s | %s |\n", cell(written), cell(meaning), preset)
	})
}
