package lab

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"sync/atomic"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

// Clouds holds the stand-ins for both, as servers on the lab's network.
type Clouds struct {
	AWS   *fakecloud.AWS
	Azure *fakecloud.Azure
	PKI   *fakecloud.PKI
	// Root is the file with the PKI's root.
	Root string

	awsURL, azureURL, proxyURL string
}

// StartClouds serves them until the test ends.
func StartClouds(t T) *Clouds {
	t.Helper()
	c := &Clouds{AWS: &fakecloud.AWS{}, Azure: &fakecloud.Azure{}, PKI: fakecloud.NewPKI()}
	c.awsURL, c.azureURL, c.proxyURL = Serve(t, c.AWS), ServeTLS(t, "0", c.PKI.Serving(Gateway), c.Azure), Serve(t, c.PKI)
	c.Root = WriteFile(t, filepath.Join(Dir(t, "clouds"), "root.pem"), c.PKI.Root())
	return c
}

// For points a command at them. Later variables win.
func (c *Clouds) For(cmd *exec.Cmd, variables ...string) *exec.Cmd {
	cmd.Env = append(append(cmd.Env, c.environment()...), variables...)
	return cmd
}

func (c *Clouds) environment() []string {
	return fakecloud.Environment(c.awsURL, c.azureURL, c.proxyURL, c.Root)
}

// GrantTo makes the Secret from which the controller's pods take their credentials. It must come before they start.
func (c *Clouds) GrantTo(t T, cluster *Cluster) {
	t.Helper()
	args := []string{"create", "secret", "generic", "-n", "nodekiln-system", "nodekiln-cloud", "--from-file", c.Root}
	for _, variable := range fakecloud.Environment(c.awsURL, c.azureURL, c.proxyURL, "/etc/nodekiln-cloud/root.pem") {
		args = append(args, "--from-literal", variable)
	}
	cluster.Kubectl(args...).Out(t)
}

// Metadata is one machine's metadata service.
type Metadata struct {
	// Down makes it refuse every request.
	Down atomic.Bool

	cloud, url string
}

// Launch adds an instance to AWS.
func (c *Clouds) Launch(t T, i *fakecloud.Instance) *Metadata {
	t.Helper()
	c.AWS.Do(func() { c.AWS.Region(i.Region()).Instances = append(c.AWS.Region(i.Region()).Instances, i) })
	return serveMetadata(t, "aws", i)
}

// Provision adds a machine to Azure.
func (c *Clouds) Provision(t T, m *fakecloud.Machine) *Metadata {
	t.Helper()
	if m.Signer == nil {
		m.Signer = c.PKI.Signer("westeurope.metadata.azure.com", fakecloud.IssuerURL)
	}
	c.Azure.Do(func() { c.Azure.Machines = append(c.Azure.Machines, m) })
	return serveMetadata(t, "azure", m)
}

func serveMetadata(t T, cloud string, machine http.Handler) *Metadata {
	t.Helper()
	m := &Metadata{cloud: cloud}
	m.url = Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if m.Down.Load() {
			w.WriteHeader(http.StatusForbidden)
		} else {
			machine.ServeHTTP(w, r)
		}
	}))
	return m
}

// Config returns the NodeConfig of a container node that takes itself for that machine.
func (m *Metadata) Config(join api.Cluster, pool string) *api.NodeConfig {
	config := ContainerConfig(join, pool)
	config.Cloud, config.MetadataURL = api.Cloud(m.cloud), m.url
	return config
}
