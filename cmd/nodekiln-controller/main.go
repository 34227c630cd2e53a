// Nodekiln-controller admits nodes to pools, labels them and patches them.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no CA files
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/nodekiln/nodekiln/controller"
	"github.com/nodekiln/nodekiln/internal/command"
)

// gcPercent is half of Go's own, which would let the heap grow to twice the cache. A control plane's memory is dearer than that CPU.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	var o controller.Options
	root := &cobra.Command{
		Use: "nodekiln-controller", Short: "Admit nodes to pools, keep their labels and taints, and roll out their pins",
		Args: cobra.NoArgs,
		RunE: inCluster(func(ctx context.Context, config *rest.Config) error { return controller.Run(ctx, config, o) }),
	}
	root.AddCommand(&cobra.Command{
		Use: "leave", Short: "Stop the controller and let its Nodes go, for `helm uninstall`", Args: cobra.NoArgs,
		RunE: inCluster(func(ctx context.Context, config *rest.Config) error {
			return controller.Leave(ctx, config, o.Namespace)
		}),
	})
	root.PersistentFlags().StringVar(&o.Namespace, "namespace", "nodekiln-system", "the controller's own namespace")
	root.Flags().StringVar(&o.HealthAddress, "health-address", "127.0.0.1:10470", "address of /healthz and /readyz")
	root.Flags().StringVar(&o.MetricsAddress, "metrics-address", ":10471", "address of /metrics, over HTTPS; 0 turns it off")
	os.Exit(command.Main(root))
}

func inCluster(run func(context.Context, *rest.Config) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil))
		ctrl.SetLogger(logger)
		klog.SetLogger(logger)
		config, err := ctrl.GetConfig()
		if err != nil {
			return fmt.Errorf("finding the cluster: %w; run in a pod, or set KUBECONFIG", err)
		}
		return run(cmd.Context(), config)
	}
}
