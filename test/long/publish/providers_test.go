//go:build lab

package publish

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const ecrHost, acrHost = fakecloud.Account + ".dkr.ecr.eu-west-1.amazonaws.com", "nodes.azurecr.io"

// guarded stands in for the login of both registries, and for what gives a machine the right to it.
func guarded(registry string, instance *fakecloud.Instance) http.HandlerFunc {
	behind := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry})
	ecrLogin := base64.StdEncoding.EncodeToString([]byte("AWS:ecr-password"))
	return func(w http.ResponseWriter, r *http.Request) {
		key, _, _ := instance.Keys()
		switch login := r.Header.Get("Authorization"); {
		case strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetAuthorizationToken") && strings.Contains(login, key):
			fmt.Fprintf(w, `{"authorizationData": [{"authorizationToken": %q, "expiresAt": %d}]}`, ecrLogin,
				time.Now().Add(time.Hour).Unix())
		case r.URL.Path == "/identity":
			fmt.Fprintf(w, `{"access_token": "of-the-machine", "expires_on": "%d", "token_type": "Bearer"}`,
				time.Now().Add(time.Hour).Unix())
		case r.URL.Path == "/oauth2/exchange" && r.FormValue("access_token") == "of-the-machine":
			fmt.Fprint(w, `{"refresh_token": "acr-password"}`)
		case r.URL.Path == "/oauth2/token" && r.FormValue("password") == "acr-password":
			fmt.Fprint(w, `{"access_token": "may-pull"}`)
		case r.Host == ecrHost && login == "Basic "+ecrLogin, r.Host == acrHost && login == "Bearer may-pull":
			behind.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", map[bool]string{
				true: `Basic realm="ecr"`, false: `Bearer realm="https://` + acrHost + `/oauth2/token",service="` + acrHost + `"`,
			}[r.Host == ecrHost])
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
}

// TestCloudJoinedNodePullsFromECRAndACR runs the real kubelet with both real providers.
func TestCloudJoinedNodePullsFromECRAndACR(t *testing.T) {
	c, clouds := lab.NewCluster(t), lab.StartClouds(t)
	instance := &fakecloud.Instance{ID: "i-0aaa", Role: "nodes", Zone: "eu-west-1a", Type: "t3.medium", Address: "10.0.0.7"}
	config := clouds.Launch(t, instance).Config(c.Join, "")
	registry, _ := lab.StartRegistry(t, lab.Gateway, "app:1")
	front := lab.ServeTLS(t, "443", clouds.PKI.Serving(lab.Gateway, ecrHost, acrHost), guarded(registry, instance))

	p := lab.LockedProject(t)
	p.Edit(t, func(image *api.Image) {
		image.Files = append(image.Files, api.File{Path: "/etc/ssl/certs/lab.pem", Content: clouds.PKI.Root()})
		image.CredentialProviders = map[api.ComponentName]api.CredentialProvider{
			api.ECRProvider: {
				Component: api.Component{Version: "1.37.0", URL: lab.ServeFolder(t, lab.Tool("providers")) + "/ecr-credential-provider"},
				Env:       map[string]string{"AWS_ENDPOINT_URL": front, "AWS_EC2_METADATA_SERVICE_ENDPOINT": config.MetadataURL},
			},
			// With these the SDK asks this server for the managed identity, and not the metadata address.
			api.ACRProvider: {
				Component: api.Component{Version: "1.37.6", URL: "parts/providers/acr-credential-provider"},
				Env:       map[string]string{"IDENTITY_ENDPOINT": front + "/identity", "IDENTITY_HEADER": `a "b" $c`},
			},
		}
	})
	lab.Contains(t, lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Stderr, "credentialProviders.ecr-credential-provider",
		"run `nodekiln lock")
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	lab.Contains(t, lab.ReadFile(t, string(p.Disk())+"/sbom.cdx.json"), `"name": "acr-credential-provider"`)
	lab.Contains(t, lab.Finish(p.Offline("diff", string(lab.Example(t).Disk()), string(p.Disk()))).Stdout,
		"replace  ecr-credential-provider: ")

	node := lab.NewContainer(t, p.Disk(), "puller")
	node.Sh("echo " + lab.Gateway + " " + ecrHost + " " + acrHost + " >>/etc/hosts").Out(t)
	node.Configure(t, config)
	if labels := c.AwaitReady(t, instance.Name()).Labels; labels[corev1.LabelInstanceTypeStable] != "t3.medium" {
		t.Errorf("with no pool, the labels are %v", labels)
	}
	for name, host := range map[string]string{"ecr": ecrHost, "acr": acrHost} {
		c.RunPod(t, name, instance.Name(), func(pod *corev1.PodSpec) {
			pod.Containers[0].Image, pod.Containers[0].ImagePullPolicy = host+"/app:1", corev1.PullAlways
		})
	}
}
