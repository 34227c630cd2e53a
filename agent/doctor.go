package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/doctor"
	"github.com/nodekiln/nodekiln/agent/internal/doctor/bundle"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

const defaultBundle = "nodekiln-bundle-TIME.tar.gz"

func doctorCommand(m *machine.Machine, config *string) *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use: "doctor [--bundle [FILE]]", Short: "Say what is wrong with this node, and change nothing",
		Example: "  sudo nodekiln-agent doctor\n  sudo nodekiln-agent doctor --bundle support.tar.gz",
		Args: func(cmd *cobra.Command, args []string) error {
			if file == defaultBundle && len(args) > 0 {
				file, args = args[0], args[1:]
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: onNode(m, func(cmd *cobra.Command) error {
			result := diagnosis{Result: doctor.Examine(cmd.Context(), m, *config), Bundle: file}
			if file == defaultBundle {
				result.Bundle = strings.Replace(file, "TIME", m.Clock.Now().UTC().Format("20060102T150405"), 1)
			}
			if cmd.Flag("bundle").Changed {
				if err := writeBundle(cmd.Context(), m, *config, result); err != nil {
					return fmt.Errorf("writing the bundle: %w; name a new file, on a disk with room", err)
				}
			}
			// Whoever asks for a bundle knows that something is wrong.
			if err := command.Print(cmd, result, result.print); err != nil || result.OK || result.Bundle != "" {
				return err
			}
			return exit.Report("the node has a fault; each check above ends with its remedy")
		}),
	}
	cmd.Flags().StringVar(&file, "bundle", "", "also write a support archive, with no secret in it, to `FILE`")
	cmd.Flag("bundle").NoOptDefVal = defaultBundle
	return command.WithOutput(cmd)
}

type diagnosis struct {
	doctor.Result
	Bundle string `json:"bundle,omitempty"`
}

func (d diagnosis) print(w io.Writer) {
	for _, check := range d.Checks {
		fmt.Fprintf(w, "%s\t%s\t%s\n", check.Level, check.Name, check.Detail)
	}
	fmt.Fprintln(w, "\nLINK\tROLE\tADVERTISEMENTS GO TO\tSET BY")
	for _, link := range d.Links {
		role := "other"
		if link.Uplink {
			role = "uplink"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", link.Name, role, link.Handler, link.Setting)
	}
	if d.Bundle != "" {
		fmt.Fprintln(w, "\nwrote "+d.Bundle)
	}
}

// writeBundle replaces no file, and follows no link: root may run it in /tmp.
func writeBundle(ctx context.Context, m *machine.Machine, configPath string, d diagnosis) error {
	s, err := readStatus(ctx, m, configPath)
	state, errState := json.MarshalIndent(s, "", "  ")
	if err != nil {
		state = []byte(err.Error())
	}
	checks, errChecks := json.MarshalIndent(d.Result, "", "  ")
	if err := errors.Join(errState, errChecks); err != nil {
		return err
	}
	file, err := os.OpenFile(d.Bundle, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(bundle.Write(ctx, file, m, configPath, map[string][]byte{"status.json": state, "doctor.json": checks}),
		file.Close()); err != nil {
		return errors.Join(err, os.Remove(d.Bundle))
	}
	return nil
}
