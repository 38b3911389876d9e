"""An OpenID provider on loopback: Authlib's authorization server, demanding PKCE and a nonce."""

import threading
import time
from types import SimpleNamespace

import flask
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import AuthorizationCodeGrant, ClientMixin
from authlib.oauth2.rfc7636 import CodeChallenge
from authlib.oidc.core import OpenIDCode, UserInfo
from joserfc.jwk import KeySet, RSAKey
from werkzeug.serving import make_server

CLIENT, SECRET = "bsiwatch", "a-secret-for-tests-only"


class Provider:
    """`people` gives each subject's claims. A `late` person's are only at the UserInfo endpoint.

    A test may set `overrides` for the ID tokens' claims, or swap the `key` that signs them.
    """

    def __init__(self, people, redirect_uri):
        self.people, self.overrides, self.key = people, {}, RSAKey.generate_key(2048, {"kid": "1"})
        self._keys, self._tokens, app = KeySet([self.key]), {}, flask.Flask(__name__)
        self._http = make_server("127.0.0.1", 0, app, threaded=True)
        self.issuer = f"http://127.0.0.1:{self._http.port}"
        self._server = AuthorizationServer(
            app,
            query_client={CLIENT: _Client(redirect_uri)}.get,
            save_token=lambda token, asked: self._tokens.update(
                {token["access_token"]: asked.user}
            ),
            resolve_jwks=lambda: self.key,
        )
        self._server.register_grant(_Grant, [_IdTokens(self), CodeChallenge()])
        app.get("/.well-known/openid-configuration")(self._metadata)
        app.get("/keys")(lambda: self._keys.as_dict())
        app.route("/authorize", methods=["GET", "POST"])(self._authorize)
        app.post("/token")(self._server.create_token_response)
        app.get("/person")(self._person)
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def _metadata(self):
        return {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/authorize",
            "token_endpoint": f"{self.issuer}/token",
            "userinfo_endpoint": f"{self.issuer}/person",
            "jwks_uri": f"{self.issuer}/keys",
        }

    def _authorize(self):
        if flask.request.method == "GET":
            return '<form method="post"><input name="who" aria-label="Who"></form>'
        grant = self._server.get_authorization_grant(self._server.create_oauth2_request(None))
        who = flask.request.form.get("who")
        return self._server.create_authorization_response(grant_user=who, grant=grant)

    def _person(self):
        subject = self._tokens[flask.request.authorization.token]
        return {"sub": subject, **self.people[subject]}


class _Client(ClientMixin):
    def __init__(self, redirect_uri):
        self.get_client_id, self.get_allowed_scope = lambda: CLIENT, lambda scope: scope
        self.check_redirect_uri, self.check_client_secret = redirect_uri.__eq__, SECRET.__eq__
        self.check_response_type, self.check_grant_type = "code".__eq__, "authorization_code".__eq__
        self.check_endpoint_auth_method = lambda method, _: method == "client_secret_basic"


_codes = {}


class _Grant(AuthorizationCodeGrant):
    def save_authorization_code(self, code, request):
        asked, scope = dict(request.payload.data), request.scope
        _codes[code] = SimpleNamespace(
            code=code,
            user=request.user,
            code_challenge=asked["code_challenge"],
            code_challenge_method=asked["code_challenge_method"],
            get_redirect_uri=lambda: asked["redirect_uri"],
            get_scope=lambda: scope,
            get_nonce=lambda: asked["nonce"],
            get_auth_time=lambda: int(time.time()),
            get_acr=lambda: None,
            get_amr=lambda: None,
        )

    def query_authorization_code(self, code, client):
        return _codes.get(code)

    def delete_authorization_code(self, authorization_code):
        del _codes[authorization_code.code]

    def authenticate_user(self, authorization_code):
        return authorization_code.user


class _IdTokens(OpenIDCode):
    def __init__(self, provider):
        super().__init__(require_nonce=True)
        self._provider = provider

    def exists_nonce(self, nonce, request):
        return False

    def get_client_claims(self, client):
        return {"iss": self._provider.issuer, **self._provider.overrides}

    def generate_user_info(self, user, scope, claims=None):
        known = self._provider.people[user]
        return UserInfo({"sub": user, **({} if known.get("late") else known)})
