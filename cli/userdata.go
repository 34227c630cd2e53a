package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/internal/userdata"
)

func userdataCommand() *cobra.Command {
	var (
		o      userdata.Options
		stock  imagebuild.StockOptions
		merges []string
	)
	cmd := &cobra.Command{
		Use: "userdata FILE", Short: "Print the user data that delivers a NodeConfig", Args: cobra.ExactArgs(1),
		Example: "  nodekiln userdata node.yaml > user-data\n" +
			"  nodekiln userdata node.yaml --format ignition --merge extra.ign --ssh-key ~/.ssh/id_ed25519.pub\n" +
			"  nodekiln userdata node.yaml --stock image.yaml --agent-url 'https://files.example/nodekiln-agent-{arch}'",
		RunE: func(cmd *cobra.Command, args []string) error {
			err := checkUserdataFlags(cmd, stock, merges, o.KeyFiles)
			if err != nil {
				return err
			}
			if len(merges) > 0 {
				o.Merge = merges[0]
			}
			var doc api.Document
			if o.Config, doc, err = spec.LoadNodeConfig(args[0]); err != nil {
				return err
			}
			if problems := o.Config.Unfit(doc); problems != nil {
				return problems
			}
			if problems, _ := checkSettings([]api.Document{doc}); problems != nil {
				return problems
			}
			if err := o.Check(); err != nil {
				return err
			}
			if stock.Spec != "" {
				stock.Config, stock.Progress = o.Config, cmd.ErrOrStderr()
				bootstrap, err := imagebuild.Stock(cmd.Context(), stock)
				if err != nil {
					return err
				}
				o.Stock = &bootstrap
			}
			result, err := userdata.Render(o)
			if err != nil {
				return err
			}
			for _, warning := range result.Warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "nodekiln: warning:", warning)
			}
			_, err = cmd.OutOrStdout().Write(result.Text)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Format, "format", "", "cloud-init or ignition (default: cloud-init, or what the distro of --stock reads)")
	flags.StringArrayVar(&merges, "merge", nil, "your own user data `FILE`, to take effect as well")
	flags.StringArrayVar(&o.KeyFiles, "ssh-key", nil, "authorize the public keys in `FILE`; repeatable")
	flags.StringVar((*string)(&o.Platform), "platform", "",
		"aws, azure or qemu, whose size limit applies (default: the NodeConfig's cloud)")
	flags.StringVar(&stock.Spec, "stock", "", "install the Image in `FILE` on the vendor's unmodified image, at its first boot")
	flags.StringVar(&stock.AgentURL, "agent-url", "", "with --stock: the `URL` at which you host the agent; may hold {arch}")
	flags.StringArrayVar(&stock.Agents, "agent", nil,
		"with --stock: the hosted agent's `FILE`, once for each architecture (default: the one beside this program)")
	flags.StringVar((*string)(&stock.Arch), "arch", "", "with --stock: the machine's architecture")
	command.Suggest(cmd, "format", "cloud-init", "ignition")
	command.Suggest(cmd, "platform", platforms...)
	command.Suggest(cmd, "arch", archs...)
	return cmd
}

func checkUserdataFlags(cmd *cobra.Command, stock imagebuild.StockOptions, merges, keyFiles []string) error {
	// An unset shell variable must not pass for a flag left out.
	for _, name := range []string{"format", "platform", "stock"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return exit.Refuse("--%s is empty; give it a value, or drop it", name)
		}
	}
	for _, name := range []string{"agent-url", "agent", "arch"} {
		if cmd.Flag(name).Changed && stock.Spec == "" {
			return exit.Refuse("--%s works only with --stock, as a built image holds its agent; add --stock IMAGE.yaml, or drop it", name)
		}
	}
	switch {
	case stock.Spec != "" && stock.AgentURL == "":
		return exit.Refuse("--stock needs --agent-url; host nodekiln-agent where the machine can fetch it, and give that URL")
	case len(merges) > 1:
		return exit.Refuse("--merge takes one file; join yours first, as MIME multipart or one Ignition config")
	case slices.Contains(merges, "") || slices.Contains(keyFiles, ""):
		return exit.Refuse("--merge or --ssh-key is empty; name a file, or drop the flag")
	}
	return nil
}
