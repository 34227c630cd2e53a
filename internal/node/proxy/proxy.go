// Package proxy turns a NodeConfig's proxy into what each program on a node reads.
package proxy

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// The files that the units of containerd and the kubelet name.
const (
	Dir             = "/etc/nodekiln/proxy/"
	EnvironmentFile = Dir + "environment"
	CAFile          = Dir + "ca/proxy.crt"
)

// local holds the node itself, its cluster's names, and the clouds' metadata services.
var local = []string{
	"localhost", "127.0.0.1", "::1", "kubernetes.default", ".svc", ".cluster.local", "169.254.169.254", "fd00:ec2::254", "168.63.129.16",
}

// Direct lists what never goes through the proxy.
// The API server is among it, as no proxy can pass on a client's certificate once it opens TLS.
func Direct(config *api.NodeConfig) []string {
	hosts := slices.Clone(local)
	for _, address := range []string{config.Cluster.Server, config.MetadataURL} {
		if u, err := url.Parse(address); err == nil && u.Hostname() != "" {
			hosts = append(hosts, u.Hostname())
		}
	}
	return append(hosts, config.Proxy.Bypassed()...)
}

// For returns the proxy that serves a URL, or nil.
func For(config *api.NodeConfig, target *url.URL) (*url.URL, error) {
	if config.Proxy == nil {
		return nil, nil
	}
	settings := httpproxy.Config{HTTPProxy: config.Proxy.HTTP, HTTPSProxy: config.Proxy.HTTPS, NoProxy: strings.Join(Direct(config), ",")}
	return settings.ProxyFunc()(target)
}

// Transport is a node's way out. It trusts the CAs of its proxy and its mirror, and its trustedCAs, too.
func Transport(config *api.NodeConfig) (*http.Transport, error) {
	if config.Proxy == nil && config.Mirror == nil && len(config.TrustedCAs) == 0 {
		return http.DefaultTransport.(*http.Transport), nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("reading the system's CAs: %w", err)
	}
	roots.AppendCertsFromPEM([]byte(cmp.Or(config.Proxy, &api.Proxy{}).CA + "\n" + cmp.Or(config.Mirror, &api.Mirror{}).CA))
	roots.AppendCertsFromPEM([]byte(strings.Join(config.TrustedCAs, "\n")))
	return &http.Transport{
		Proxy:           func(r *http.Request) (*url.URL, error) { return For(config, r.URL) },
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}, nil
}

// quoted holds what systemd reads as an escape between double quotes.
var quoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")

// Environment returns the content of EnvironmentFile, for a config that has a proxy. It changes with the CA too.
// inCluster holds further addresses to reach directly, such as the Service by which CNI plugins call the API server.
func Environment(config *api.NodeConfig, inCluster []string) []byte {
	direct := strings.Join(append(Direct(config), inCluster...), ",")
	var text []byte
	for _, variable := range [][2]string{{"HTTP_PROXY", config.Proxy.HTTP}, {"HTTPS_PROXY", config.Proxy.HTTPS}, {"NO_PROXY", direct}} {
		if variable[1] != "" {
			text = fmt.Appendf(text, "%s=\"%s\"\n", variable[0], quoted.Replace(variable[1]))
		}
	}
	if config.Proxy.CA != "" {
		text = fmt.Appendf(text, "# CA %s\nSSL_CERT_DIR=/etc/ssl/certs:%s\n", fetch.Sum([]byte(config.Proxy.CA)), path.Dir(CAFile))
	}
	return text
}
