package lab

import "strings"

// The steps of a rotation of the cluster's CA. Each program reads its changed files without a restart.

// TrustNewCA makes a CA, and has the API server take clients of both. It returns the new one and the old one, in PEM.
func (c *Cluster) TrustNewCA(t T) (next, former string) {
	t.Helper()
	config := WriteFile(t, c.path("next.yaml"), strings.ReplaceAll(ReadFile(t, c.path("kubeadm.yaml")), c.path("pki"), c.path("next")))
	Run("kubeadm", "init", "phase", "certs", "all", "--config", config).Out(t)
	next, former = ReadFile(t, c.path("next/ca.crt")), ReadFile(t, c.path("pki/ca.crt"))
	c.Kubectl("config", "set-cluster", "kubernetes", "--embed-certs", "--certificate-authority",
		WriteFile(t, c.path("pki/trusted.crt"), former+next)).Out(t)
	c.connect(t)
	return next, former
}

// SignWithNewCA gives it to the controller manager.
func (c *Cluster) SignWithNewCA(t T) {
	t.Helper()
	Run("cp", c.path("next/ca.key"), c.path("next/ca.crt"), c.path("pki")).Out(t)
}

// ServeWithNewCA returns once the API server shows a certificate of that CA.
func (c *Cluster) ServeWithNewCA(t T) {
	t.Helper()
	Run("cp", c.path("next/apiserver.key"), c.path("next/apiserver.crt"), c.path("pki")).Out(t)
	Eventually(t, "the new serving certificate", func() error {
		return Run("curl", "-sS", "--noproxy", "*", "--cacert", c.path("next/ca.crt"), c.Join.Server+"/readyz").Err()
	})
}
