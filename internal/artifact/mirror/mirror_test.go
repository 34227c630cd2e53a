package mirror

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

func TestCredentialsGoOnlyToTheMirror(t *testing.T) {
	challenge := func(w http.ResponseWriter) {
		w.Header().Set("WWW-Authenticate", `Basic realm="files"`)
		w.WriteHeader(http.StatusUnauthorized)
	}
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sent := r.Header.Get("Authorization"); sent != "" {
			t.Errorf("another server got %s", sent)
		} else if r.URL.Path == "/curious" {
			challenge(w)
		}
		fmt.Fprint(w, "from the bucket")
	}))
	defer other.Close()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.URL.Path, "/files/sha256/")
		switch _, password, _ := r.BasicAuth(); {
		case password != "right":
			challenge(w)
		case name == "here":
			fmt.Fprint(w, "from the mirror")
		case name == "absent":
			http.NotFound(w, r)
		default:
			http.Redirect(w, r, other.URL+"/"+name, http.StatusTemporaryRedirect)
		}
	}))
	defer server.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	for _, c := range []struct{ digest, password, want string }{
		{"here", "right", "from the mirror"}, {"moved", "right", "from the bucket"}, {"absent", "right", "copy it there"},
		{"curious", "right", "401"}, {"here", "wrong", "check the credentials"}, {"here", "", "check the credentials"},
	} {
		var got []byte
		config := &api.NodeConfig{Mirror: &api.Mirror{URL: server.URL + "/files/", Username: "nodes", Password: c.password, CA: ca}}
		err := Download(context.Background(), config, other.URL+"/origin", c.digest, func(body io.Reader) (err error) {
			got, err = io.ReadAll(body)
			return err
		})
		if !strings.Contains(fmt.Sprint(string(got), err), c.want) {
			t.Errorf("%s with password %q gives %q, %v", c.digest, c.password, got, err)
		}
	}
}
