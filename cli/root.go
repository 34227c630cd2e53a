// Package cli holds the commands of nodekiln.
package cli

import "github.com/spf13/cobra"

// Root returns the command tree.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use: "nodekiln", Short: "Bake Kubernetes node images, and look after their pools",
		Example: "  nodekiln init workers && cd workers\n  nodekiln build image.yaml --out out\n  nodekiln boot out/qemu-amd64",
	}
	token := &cobra.Command{Use: "token", Short: "Manage the join tokens of pools"}
	token.AddCommand(tokenCreateCommand(), tokenListCommand(), tokenRevokeCommand())
	root.AddCommand(
		initCommand(), validateCommand(), schemaCommand(), lockCommand(), buildCommand(), verifyCommand(), bootCommand(), diffCommand(),
		cacheCommand(), bakeCommand(),
		publishCommand(), pruneCommand(), userdataCommand(), manifestsCommand(), token, fleetCommand(), rolloutCommand(),
		sbomCommand(), doctorCommand(), signCommand(), preflightCommand(), adoptCommand(), releaseCommand(), mirrorCommand(),
		uninstallCommand(),
	)
	return root
}
