package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// connection finds a cluster as kubectl does.
type connection struct {
	kubeconfig, context string
	// config is set by open.
	config *rest.Config
}

func (c *connection) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default: $KUBECONFIG, then ~/.kube/config)")
	cmd.Flags().StringVar(&c.context, "context", "", "context of the kubeconfig")
}

func (c *connection) open() (client.Client, error) {
	log.SetLogger(logr.Discard())
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules,
		&clientcmd.ConfigOverrides{CurrentContext: c.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, exit.Refuse("no cluster is configured; set KUBECONFIG, or pass --kubeconfig")
	} else if err != nil {
		return nil, exit.Refuse("reading the kubeconfig: %w; check --kubeconfig and --context", err)
	}
	config.Timeout, config.QPS, c.config = time.Minute, -1, config
	scheme := runtime.NewScheme()
	if err := errors.Join(api.AddToScheme(scheme), builtin.AddToScheme(scheme)); err != nil {
		return nil, fmt.Errorf("registering types: %w", err)
	}
	kube, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return nil, clusterError("connecting to the cluster", err)
	}
	return kube, nil
}

func clusterError(doing string, err error) error {
	if meta.IsNoMatchError(err) {
		return errors.New("nodekiln is not installed in this cluster; run `nodekiln manifests | kubectl apply -f -`")
	}
	return fmt.Errorf("%s: %w; check the kubeconfig, and its user's rights", doing, err)
}

func (c *connection) serverVersion() (string, error) {
	versions, err := discovery.NewDiscoveryClientForConfig(c.config)
	if err != nil {
		return "", clusterError("connecting to the cluster", err)
	}
	info, err := versions.ServerVersion()
	if err != nil {
		return "", clusterError("asking the API server for its version", err)
	}
	return info.GitVersion, nil
}

func getPool(ctx context.Context, kube client.Client, name string) (*api.KilnPool, error) {
	var pool api.KilnPool
	err := kube.Get(ctx, client.ObjectKey{Name: name}, &pool)
	if apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
		return nil, exit.Refuse("there is no pool %q; apply its KilnPool, or see `kubectl get kilnpools`", name)
	} else if err != nil {
		return nil, clusterError("reading the pool", err)
	}
	return &pool, nil
}
