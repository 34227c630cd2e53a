package shutdown

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/network"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// preStop runs a container's hook, if it has one, until the deadline.
func (p pod) preStop(ctx context.Context, daemon *containerd.Daemon, c *cri.Container, deadline time.Time) error {
	text := c.GetAnnotations()[preStopKey]
	if text == "" {
		return nil
	}
	left := deadline.Sub(p.parts.Clock.Now())
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	var hook corev1.LifecycleHandler
	err := json.Unmarshal([]byte(text), &hook)
	switch {
	case err != nil:
	case hook.Exec != nil:
		_, err = daemon.CRI.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: c.GetId(), Cmd: hook.Exec.Command})
	case hook.HTTPGet != nil:
		err = p.get(ctx, hook.HTTPGet, c.GetAnnotations()[portsKey])
	case hook.Sleep != nil:
		// A sleep that is cut short has not failed.
		_ = retry.Sleep(ctx, p.parts.Clock, min(time.Duration(hook.Sleep.Seconds)*time.Second, left))
	}
	if err != nil {
		return fmt.Errorf("the preStop hook of %s: %w", c.GetMetadata().GetName(), err)
	}
	return nil
}

// get takes the container's ports as JSON, for a hook that names one.
func (p pod) get(ctx context.Context, action *corev1.HTTPGetAction, ports string) error {
	port := action.Port.String()
	var declared []corev1.ContainerPort
	_ = json.Unmarshal([]byte(ports), &declared) // it is empty if there are none
	for _, one := range declared {
		if one.Name == port {
			port = fmt.Sprint(one.ContainerPort)
		}
	}
	host := net.JoinHostPort(cmp.Or(action.Host, p.address, "127.0.0.1"), port)
	url := strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP))) + "://" + host + "/" + strings.TrimPrefix(action.Path, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	// As with the kubelet, there is no proxy, and no CA that could vouch for a pod. No redirect leads the agent elsewhere.
	transport := network.Direct(p.parts.Network)
	transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
