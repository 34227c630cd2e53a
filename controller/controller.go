// Package controller admits nodes to pools, keeps their labels and taints in place, and rolls out their pins.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/admit"
	"github.com/nodekiln/nodekiln/controller/internal/enrol"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/controller/internal/identity/aws"
	"github.com/nodekiln/nodekiln/controller/internal/identity/azure"
	"github.com/nodekiln/nodekiln/controller/internal/inventories"
	"github.com/nodekiln/nodekiln/controller/internal/nodes"
	"github.com/nodekiln/nodekiln/controller/internal/pools"
	"github.com/nodekiln/nodekiln/controller/internal/retire"
	"github.com/nodekiln/nodekiln/controller/internal/rollouts"
	"github.com/nodekiln/nodekiln/internal/rollout/evict"
)

// Options are the flags of nodekiln-controller.
type Options struct {
	// Namespace holds the leader's Lease.
	Namespace      string
	HealthAddress  string
	MetricsAddress string
}

// Run serves until ctx ends or the leadership is lost.
func Run(ctx context.Context, config *rest.Config, o Options) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                        scheme,
		LeaderElection:                true,
		LeaderElectionID:              "nodekiln-controller",
		LeaderElectionNamespace:       o.Namespace,
		LeaderElectionReleaseOnCancel: true,
		HealthProbeBindAddress:        o.HealthAddress,

		Metrics: server.Options{
			BindAddress: o.MetricsAddress, SecureServing: true, FilterProvider: filters.WithAuthenticationAndAuthorization,
		},

		Cache: leanCache(),
	})
	if err != nil {
		return fmt.Errorf("connecting to the API server: %w", err)
	}
	clouds := identity.Clouds{&aws.Cloud{}, &azure.Cloud{}}
	err = errors.Join(
		admit.Add(ctx, manager, clouds), retire.Add(manager, clouds), nodes.Add(ctx, manager), pools.Add(ctx, manager),
		rollouts.Add(manager), enrol.Add(manager, clouds, o.Namespace), inventories.Add(manager),
		manager.AddHealthzCheck("ping", healthz.Ping), manager.AddReadyzCheck("caches", synced(manager.GetCache())),
	)
	if err != nil {
		return fmt.Errorf("setting up: %w; apply `nodekiln manifests`, and check that the API server is in reach", err)
	}
	return manager.Start(ctx)
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(api.AddToScheme(scheme), corev1.AddToScheme(scheme), certificatesv1.AddToScheme(scheme),
		coordinationv1.AddToScheme(scheme), rbacv1.AddToScheme(scheme), evict.AddToScheme(scheme)); err != nil {
		return nil, fmt.Errorf("registering types: %w", err)
	}
	return scheme, nil
}

func synced(c cache.Cache) healthz.Checker {
	return func(r *http.Request) error {
		if !c.WaitForCacheSync(r.Context()) {
			return errors.New("the caches are not filled yet")
		}
		return nil
	}
}
