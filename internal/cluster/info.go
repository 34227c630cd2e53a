package cluster

import (
	"crypto/x509"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
)

// Info is what a cluster publishes for joining nodes.
type Info struct {
	Server string
	// CAs holds at least one certificate.
	CAs []*x509.Certificate
}

// ParseInfo reads the ConfigMap kube-public/cluster-info.
func ParseInfo(configMap *corev1.ConfigMap) (Info, error) {
	config, err := clientcmd.Load([]byte(configMap.Data[bootstrap.KubeConfigKey]))
	if err != nil {
		return Info{}, fmt.Errorf("reading its kubeconfig: %w", err)
	}
	for _, c := range config.Clusters {
		cas, err := cert.ParseCertsPEM(c.CertificateAuthorityData)
		if err != nil {
			return Info{}, fmt.Errorf("reading its CA: %w", err)
		}
		return Info{c.Server, cas}, nil
	}
	return Info{}, errors.New("it names no cluster")
}
