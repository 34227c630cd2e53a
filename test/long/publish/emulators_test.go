//go:build lab

package publish

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"k8s.io/client-go/util/keyutil"

	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func get(client *http.Client, url string, headers ...string) ([]byte, error) {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var body bytes.Buffer
	body.Grow(int(max(response.ContentLength, 0)) + bytes.MinRead)
	if _, err = body.ReadFrom(response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, &body)
	}
	return body.Bytes(), err
}

func publishesToMoto(t *testing.T, clouds *lab.Clouds, p lab.Project, disk lab.Disk) {
	const url = "http://127.0.0.1:5000"
	server := lab.Command(lab.Tool("moto/env/bin/python"), "-m", "moto.server", "-H", "127.0.0.1", "-p", "5000")
	server.Env = []string{"MOTO_EC2_LOAD_DEFAULT_AMIS=false", "AWS_EC2_METADATA_DISABLED=true"}
	lab.Start(t, server)
	lab.Eventually(t, "moto", func() error {
		_, err := get(http.DefaultClient, url+"/moto-api/")
		return err
	})
	run := func(args ...string) lab.Result {
		return lab.Finish(clouds.For(p.Offline(args...), "AWS_ENDPOINT_URL="+url, "AWS_REGION=eu-west-1"))
	}
	// moto drops what RegisterImage is told, as a cloud that lost an attribute would.
	r := run("publish", "aws", string(disk))
	lab.Refused(t, r, 3, "reads back with", `ENA support "false"`)

	id := regexp.MustCompile(`snap-\w+`).FindString(r.Stderr)
	// By hand, since moto lists indexes as strings, which the SDK refuses. It picks the service by this header.
	read := func(path string) []byte {
		body, err := get(http.DefaultClient, url+"/snapshots/"+id+"/blocks"+path, "Authorization",
			"AWS4-HMAC-SHA256 Credential=a/20260101/eu-west-1/ebs/aws4_request")
		lab.Must(t, err)
		return body
	}
	var listed struct {
		Blocks []struct{ BlockIndex json.Number }
	}
	lab.Must(t, json.Unmarshal(read(""), &listed))
	rebuilt := make([]byte, sizeOf(t, disk))
	for _, block := range listed.Blocks {
		index, err := block.BlockIndex.Int64()
		lab.Must(t, err)
		copy(rebuilt[index*fakecloud.BlockSize:], read(fmt.Sprint("/", index)))
	}
	isDisk(t, rebuilt, disk)
	// Its image has neither our tags nor that snapshot, so a prune finds an orphan and a stranger.
	if pruned := run("prune", "aws", "--keep", "0", "--older-than", "0", "--yes").Out(t); !strings.Contains(pruned, id) ||
		strings.Contains(pruned, "ami-") {
		t.Errorf("prune says:\n%s", pruned)
	}
}

// useAzurite has it serve the storage account, behind our own Resource Manager. The function that it returns lists the blobs.
func useAzurite(t *testing.T, clouds *lab.Clouds) (list func() string) {
	t.Helper()
	const account = "https://127.0.0.1:10000/devstoreaccount1/"
	dir, serving := lab.Dir(t, "azurite"), clouds.PKI.Serving("127.0.0.1")
	key, err := keyutil.MarshalPrivateKeyToPEM(serving.PrivateKey)
	lab.Must(t, err)
	lab.Start(t, lab.Command(lab.Tool("azurite/env/bin/node"), lab.Tool("azurite/node_modules/.bin/azurite-blob"), "--location", dir,
		"--oauth", "basic", "--skipApiVersionCheck", "--disableTelemetry", "--key", lab.WriteFile(t, dir+"/key", string(key)),
		"--cert", lab.WriteFile(t, dir+"/cert",
			string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: serving.Certificate[0]})))))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(clouds.PKI.Root()))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	token, _ := fakecloud.Token{}.GetToken(t.Context(), policy.TokenRequestOptions{})
	read := func(url string) ([]byte, error) {
		return get(client, url, "Authorization", "Bearer "+token.Token, "X-Ms-Version", "2023-11-03")
	}
	lab.Eventually(t, "Azurite", func() error {
		_, err := read(account + "?comp=list")
		return err
	})
	clouds.Azure.Do(func() { clouds.Azure.BlobEndpoint, clouds.Azure.ReadBlob = account, read })
	return func() string {
		text, err := read(account + "nodekiln?restype=container&comp=list")
		lab.Must(t, err)
		return string(text)
	}
}
