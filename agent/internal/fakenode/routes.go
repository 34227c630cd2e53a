package fakenode

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const requestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

type caller int

const (
	anyone caller = iota
	tokenHolder
	nodeItself
)

const eksPrefix = "k8s-aws-v1."

func hasEKSToken(r *http.Request) bool {
	return strings.HasPrefix(r.Header.Get("Authorization"), "Bearer "+eksPrefix)
}

func (who caller) made(r *http.Request, c *Cluster) bool {
	if hasEKSToken(r) {
		return c.RoleIsUser != ""
	}
	switch who {
	case tokenHolder:
		return r.Header.Get("Authorization") == "Bearer "+Token
	case nodeItself:
		return len(r.TLS.PeerCertificates) > 0
	}
	return true
}

// handle serves one kind of object. A nil one is not found.
func handle[T any](c *Cluster, routes *http.ServeMux, pattern string, who caller, find func(r *http.Request) *T) {
	routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c.node.mutex.Lock()
		defer c.node.mutex.Unlock()
		c.register()
		w.Header().Set("Content-Type", "application/json")
		if !who.made(r, c) {
			w.WriteHeader(http.StatusUnauthorized)
		} else if object := find(r); object == nil {
			w.WriteHeader(http.StatusNotFound)
		} else {
			_ = json.NewEncoder(w).Encode(object) // the agent may have been killed
		}
	})
}

func body[T any](r *http.Request) (object T) {
	_ = json.NewDecoder(r.Body).Decode(&object) // a test finds what is missing
	return object
}

func (c *Cluster) routes() http.Handler {
	routes := http.NewServeMux()
	handle(c, routes, "GET /api/v1/namespaces/kube-public/configmaps/cluster-info", anyone, c.clusterInfo)
	handle(c, routes, "POST /apis/authentication.k8s.io/v1/selfsubjectreviews", tokenHolder, c.reviewToken)
	handle(c, routes, "POST "+requestsPath, tokenHolder, c.addRequest)
	handle(c, routes, "GET "+requestsPath+"/{name}", tokenHolder, c.decide)
	handle(c, routes, "GET /api/v1/namespaces/kube-system/configmaps/kubelet-config", nodeItself, c.kubeletConfig)
	handle(c, routes, "GET /api/v1/namespaces/default/services/kubernetes", nodeItself, func(*http.Request) *corev1.Service {
		return &corev1.Service{Spec: corev1.ServiceSpec{ClusterIPs: []string{"10.96.0.1"}}}
	})
	handle(c, routes, "GET "+kube.Nodes+"/{name}", nodeItself, func(*http.Request) *corev1.Node { return c.Node })
	handle(c, routes, "PATCH "+kube.Nodes+"/{name}", nodeItself, c.patchNode)
	handle(c, routes, "GET "+kube.KilnNodes+"/{name}", nodeItself, func(*http.Request) *api.KilnNode { return c.Record })
	handle(c, routes, "PATCH "+kube.KilnNodes+"/{name}/status", nodeItself, c.takeReport)
	handle(c, routes, "GET "+kube.KilnPackageSets+"/{name}", nodeItself,
		func(r *http.Request) *api.KilnPackageSet { return c.Sets[r.PathValue("name")] })
	handle(c, routes, "GET "+kube.KilnInventories+"/{name}", nodeItself,
		func(r *http.Request) *api.KilnInventory { return c.Inventories[r.PathValue("name")] })
	handle(c, routes, "GET /api/v1/pods", nodeItself, c.listPods)
	handle(c, routes, "GET /api/v1/namespaces/default/pods/{name}", nodeItself,
		func(r *http.Request) *corev1.Pod { return c.Pods[r.PathValue("name")] })
	handle(c, routes, "POST /api/v1/namespaces/default/events", nodeItself, func(r *http.Request) *corev1.Event {
		c.Events = append(c.Events, body[corev1.Event](r).Message)
		return &corev1.Event{}
	})
	routes.HandleFunc("GET "+kube.Nodes, follow(c, func() *corev1.Node { return c.Node }))
	routes.HandleFunc("GET "+kube.KilnNodes, follow(c, func() *api.KilnNode { return c.Record }))
	return routes
}

func (c *Cluster) clusterInfo(*http.Request) *corev1.ConfigMap {
	id, secret, _ := strings.Cut(Token, ".")
	signature, _ := jws.ComputeDetachedSignature(c.kubeconfig(), id, secret) // the agent refuses a bad one
	return &corev1.ConfigMap{
		Data: map[string]string{bootstrap.KubeConfigKey: c.kubeconfig(), bootstrap.JWSSignatureKeyPrefix + id: signature},
	}
}

func (c *Cluster) reviewToken(r *http.Request) *authenticationv1.SelfSubjectReview {
	var review authenticationv1.SelfSubjectReview
	if hasEKSToken(r) {
		review.Status.UserInfo = authenticationv1.UserInfo{Username: c.RoleIsUser, Groups: []string{"system:nodes"}}
	} else if c.TokenPool != "" {
		review.Status.UserInfo.Groups = []string{api.PoolGroupPrefix + c.TokenPool}
	}
	return &review
}

func (c *Cluster) addRequest(r *http.Request) *certificatesv1.CertificateSigningRequest {
	csr := body[certificatesv1.CertificateSigningRequest](r)
	c.Requests[csr.Name] = cmp.Or(c.Requests[csr.Name], &csr)
	return &csr
}

func (c *Cluster) decide(r *http.Request) *certificatesv1.CertificateSigningRequest {
	csr := c.Requests[r.PathValue("name")]
	if csr == nil || c.Decision == nil || csr.Status.Conditions != nil {
		return csr
	}
	csr.Status.Conditions = append(csr.Status.Conditions, *c.Decision)
	block, _ := pem.Decode(csr.Spec.Request)
	if request, err := x509.ParseCertificateRequest(block.Bytes); err == nil && c.Decision.Type == certificatesv1.CertificateApproved {
		csr.Status.Certificate = encode(c.sign(&x509.Certificate{Subject: request.Subject}, request.PublicKey))
		if c.TokenPool != "" {
			c.Record = cmp.Or(c.Record, &api.KilnNode{Spec: api.KilnNodeSpec{Pool: c.TokenPool}})
		}
	}
	return csr
}

func (c *Cluster) kubeletConfig(*http.Request) *corev1.ConfigMap {
	if c.KubeletConfig == "" {
		return nil
	}
	return &corev1.ConfigMap{Data: map[string]string{"kubelet": c.KubeletConfig}}
}

// podList serves both those who ask for a table and those who ask for metadata.
type podList struct {
	Rows  []metav1.TableRow              `json:"rows"`
	Items []metav1.PartialObjectMetadata `json:"items"`
}

func (c *Cluster) listPods(*http.Request) *podList {
	list := &podList{Rows: make([]metav1.TableRow, c.PodCount)}
	for _, pod := range c.node.Pods {
		owner := metav1.OwnerReference{Kind: cmp.Or(pod.OwnerKind, "ReplicaSet"), Controller: new(true)}
		list.Items = append(list.Items, metav1.PartialObjectMetadata{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Sandbox.GetMetadata().GetName(), OwnerReferences: []metav1.OwnerReference{owner}},
		})
	}
	return list
}

func (c *Cluster) patchNode(r *http.Request) *corev1.Node {
	patch := body[struct {
		Metadata struct {
			Labels      map[string]*string
			Annotations map[string]string
		}
	}](r).Metadata
	for key, value := range patch.Labels {
		delete(c.Node.Labels, key)
		if value != nil {
			c.Node.Labels[key] = *value
		}
	}
	for key, value := range patch.Annotations {
		metav1.SetMetaDataAnnotation(&c.Node.ObjectMeta, key, value)
	}
	return c.Node
}

func (c *Cluster) takeReport(r *http.Request) *api.KilnNode {
	if c.Record != nil {
		c.Record.Status = body[[]struct{ Value api.KilnNodeStatus }](r)[0].Value
		c.Reports++
		if status := c.Record.Status.Packages; status.Upload != "" {
			c.Inventories = map[string]*api.KilnInventory{status.Inventory: {Data: status.Upload}}
		}
	}
	return c.Record
}

// follow lists or watches a collection of one object at most.
func follow[T any](c *Cluster, find func() *T) http.HandlerFunc {
	read := func() (text []byte, up bool) {
		c.node.Do(func() {
			if object := find(); object != nil {
				text, _ = json.Marshal(object) // it is one of the API's types
			}
			up = !c.IsDown
		})
		return text, up
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("watch") == "" {
			text, _ := read()
			fmt.Fprintf(w, `{"items": [%s]}`, text)
			return
		}
		sent := []byte("nothing")
		for text, up := read(); up && retry.Sleep(r.Context(), retry.RealClock, time.Millisecond) == nil; text, up = read() {
			switch {
			case bytes.Equal(text, sent):
			case text == nil:
				fmt.Fprint(w, `{"type": "DELETED", "object": {}}`)
			default:
				fmt.Fprintf(w, `{"type": "MODIFIED", "object": %s}`, text)
			}
			sent = text
			_ = http.NewResponseController(w).Flush() // the agent may have gone
		}
	}
}
