package fakecloud

import (
	"net/http"
	"net/url"
	"time"
)

// Presign returns the query of a GetCallerIdentity that the instance's role has signed, over one header beside the host.
func (i *Instance) Presign(header, value string, at time.Time) url.Values {
	id, secret, session := i.Keys()
	scope := at.UTC().Format("20060102") + "/" + i.Region() + "/sts/aws4_request"
	request := &http.Request{Method: http.MethodGet, Host: "sts." + i.Region() + ".amazonaws.com", Header: http.Header{}}
	c := &call{request: request, form: url.Values{
		"Action": {"GetCallerIdentity"}, "Version": {"2011-06-15"}, "X-Amz-Algorithm": {"AWS4-HMAC-SHA256"},
		"X-Amz-Credential": {id + "/" + scope},
		"X-Amz-Date":       {at.UTC().Format("20060102T150405Z")}, "X-Amz-Expires": {"900"}, "X-Amz-Security-Token": {session},
		"X-Amz-SignedHeaders": {"host;" + header},
	}}
	c.request.Header.Set(header, value)
	c.form.Set("X-Amz-Signature", c.signature(secret))
	return c.form
}
