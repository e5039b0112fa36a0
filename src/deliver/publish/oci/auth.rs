//! Answers a registry's `WWW-Authenticate` challenge, with a password or with a token.

use std::collections::BTreeSet;

use http_auth::{ChallengeParser, ChallengeRef};
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Method, StatusCode};
use url::{Url, form_urlencoded};

use super::client::OciClient;
use super::credentials::{self, Credentials, Login};
use super::http::{Authorization, Body, HttpRequest, HttpResponse};
use crate::base::{Error, Result};
use crate::context::net::{Retries, display_url};

fn parameter(challenge: &ChallengeRef, name: &str) -> Option<String> {
    let mut parameters = challenge.params.iter();
    let (_, value) = parameters.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}

impl OciClient<'_> {
    /// A helper is asked once, since it may take a while or prompt the user.
    fn credentials(&self) -> Result<&Credentials> {
        if let Some(found) = self.credentials.get() {
            return Ok(found);
        }
        let found = credentials::find(&self.host, &self.repository)?;
        Ok(self.credentials.get_or_init(|| found))
    }

    /// What later requests should carry after this `refusal`. With `Basic` that is the password.
    /// With `Bearer`, the password goes only to a token server.
    pub(super) fn log_in(&self, refusal: &HttpResponse) -> Result<Authorization> {
        let headers = refusal.headers.get_all(WWW_AUTHENTICATE).iter();
        let bearer = headers
            .filter_map(|header| header.to_str().ok())
            .flat_map(|header| ChallengeParser::new(header).flatten())
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        match bearer {
            Some(challenge) => self.fetch_token(&challenge).map(Authorization::Bearer),
            None => self.password(),
        }
    }

    fn password(&self) -> Result<Authorization> {
        Ok(match &self.credentials()?.login {
            Some(Login::UsernamePassword(user, password)) => {
                Authorization::Basic(user.clone(), password.clone())
            }
            Some(Login::IdentityToken(_)) | None => Authorization::None,
        })
    }

    fn fetch_token(&self, challenge: &ChallengeRef) -> Result<String> {
        let request = self.token_request(challenge)?;
        let password = self.password()?;
        let mut retries = Retries::default();
        let response = loop {
            match self.send(&request, None, &password)? {
                Ok(response) => break response,
                Err(failure) => self.wait_after(&mut retries, failure)?,
            }
        };

        let reply = response.json();
        let tokens = ["token", "access_token"].map(|key| reply[key].as_str());
        let mut tokens = tokens.into_iter().flatten();
        match tokens.find(|token| !token.is_empty()) {
            Some(token) if response.status.is_success() => Ok(token.to_owned()),
            // A success has no explanation to show, and its body may hold a secret.
            _ if response.status.is_success() => Err(self.login_failed("no token")),
            _ => Err(self.login_failed(&response.summary())),
        }
    }

    fn token_request(&self, challenge: &ChallengeRef) -> Result<HttpRequest<'static>> {
        let mut url = self.token_server(challenge)?;
        let asked = parameter(challenge, "scope").unwrap_or_default();
        let mut scopes = BTreeSet::from_iter(asked.split_whitespace().map(str::to_owned));
        // Quay creates a repository when a token to push is asked for, and refuses reads till then.
        if self.will_push {
            let start = format!("repository:{}:", self.repository);
            scopes.retain(|scope| !scope.starts_with(&start));
            scopes.insert(format!("{start}pull,push"));
        }
        let service = parameter(challenge, "service").map(|name| ("service", name));

        let Some(Login::IdentityToken(token)) = &self.credentials()?.login else {
            let scopes = scopes.iter().map(|scope| ("scope", scope));
            url.query_pairs_mut()
                .extend_pairs(service)
                .extend_pairs(scopes);
            return Ok(HttpRequest::get(url));
        };
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "refresh_token")
            .append_pair("refresh_token", token)
            .append_pair("client_id", "envbuild")
            .append_pair("scope", &Vec::from_iter(scopes).join(" "))
            .extend_pairs(service)
            .finish();
        let form = Body::Bytes(form.into_bytes());
        Ok(HttpRequest::new(Method::POST, url).body("application/x-www-form-urlencoded", form))
    }

    fn token_server(&self, challenge: &ChallengeRef) -> Result<Url> {
        let host = &self.host;
        let realm = parameter(challenge, "realm").and_then(|realm| Url::parse(&realm).ok());
        let problem = match realm {
            None => "does not say where".to_owned(),
            // The password must not travel in the clear unless the registry itself has no TLS.
            Some(url) if url.scheme() != "https" && self.base.scheme() != "http" => {
                format!("at `{}`, which has no TLS", display_url(&url))
            }
            Some(url) => return Ok(url),
        };
        let message = format!("`{host}` asks for a login, but {problem}");
        Err(Error::outside(message).hint("tell the registry's administrators"))
    }

    fn login_failed(&self, answer: &str) -> Error {
        let Self {
            host, repository, ..
        } = self;
        let message =
            format!("cannot log in to `{host}/{repository}`: its token server answered {answer}");
        Error::outside(message).hint(self.login_hint())
    }

    /// The hint for a response with this status.
    pub(super) fn hint_for(&self, status: StatusCode) -> String {
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => self.login_hint(),
            _ => "check the URL, and that the registry takes OCI artifacts".to_owned(),
        }
    }

    fn login_hint(&self) -> String {
        let host = &self.host;
        let log_in = format!("log in with `oras login {host}`, or docker's or podman's");
        match self.credentials.get() {
            Some(Credentials { login: Some(_), .. }) => {
                format!("check the URL, and that your account may do this there; or {log_in}")
            }
            Some(Credentials {
                problem: Some(problem),
                ..
            }) => format!("{problem}; {log_in}"),
            _ => log_in,
        }
    }
}
