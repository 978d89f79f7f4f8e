//! TLS, SCRAM and OAuth, against a broker that asks for them.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use umavez::{Config, OAuth, OAuthToken};
use umavez_demo::RUNTIME;
use umavez_demo::kafka::{Cluster, eventually};
use umavez_demo::purchases::Mix;

use crate::brokers::{Brokers, PASSWORD, succeed};
use crate::fleet::*;
use crate::harness::*;

struct Secured {
    cluster: &'static Cluster,
    address: String,
    certificate: String,
}

/// The test's own clients use the plain listener beside the secured one.
fn start(brokers: &Brokers) -> Secured {
    let [keys, certificate] =
        ["keys.p12", "certificate.pem"].map(|name| brokers.dir.path().join(name).display().to_string());
    let keytool = |arguments: &str| {
        let store = ["-keystore", &keys, "-storepass", PASSWORD, "-alias", "broker"];
        succeed(Command::new("keytool").args(arguments.split(' ')).args(store))
    };
    keytool("-genkeypair -keyalg EC -dname CN=broker -ext san=ip:127.0.0.1");
    std::fs::write(&certificate, keytool("-exportcert -rfc")).unwrap();
    let (port, address) = (brokers.port, format!("127.0.0.1:{}", brokers.port + 6));
    let module = "sasl.jaas.config=org.apache.kafka.common.security";
    let cluster = brokers.start(1, &[
        &format!("listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{},SASL_SSL://{address}", port + 1),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        &format!("ssl.keystore.type=PKCS12\nssl.keystore.location={keys}\nssl.keystore.password={PASSWORD}"),
        "sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER",
        &format!("listener.name.sasl_ssl.scram-sha-512.{module}.scram.ScramLoginModule required;"),
        &format!(r#"listener.name.sasl_ssl.oauthbearer.{module}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";"#),
        // Makes a connection end with its token.
        "connections.max.reauth.ms=3600000",
    ].join("\n"));
    Secured { cluster, address, certificate }
}

/// Unsigned, which Kafka's default validator takes.
fn token(lifetime: Duration) -> OAuthToken {
    let expires = SystemTime::now() + lifetime;
    let claims = format!(r#"{{"sub":"app","exp":{}}}"#, expires.duration_since(UNIX_EPOCH).unwrap().as_secs_f64());
    let [header, claims] = [r#"{"alg":"none"}"#, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    OAuthToken::new(format!("{header}.{claims}.\n"), expires)
}

impl Secured {
    fn scram_works_and_shows_no_secret(&self) {
        let mut fleet = Fleet::on(self.cluster, Job::Antifraude, 1, Mix::default());
        let service = fleet.instances[0].set("ANTIFRAUDE_BROKERS", &self.address);
        service
            .set("ANTIFRAUDE_KAFKA_SECURITY_PROTOCOL", "SASL_SSL")
            .set("ANTIFRAUDE_KAFKA_SSL_CA_LOCATION", &self.certificate);
        service.set("ANTIFRAUDE_KAFKA_SASL_MECHANISM", "SCRAM-SHA-512").set("ANTIFRAUDE_KAFKA_SASL_USERNAME", "app");
        service.set("ANTIFRAUDE_KAFKA_SASL_PASSWORD", PASSWORD);
        fleet.send(500);
        fleet.start(0);
        fleet.await_outputs(100);
        fleet.restart(0);
        fleet.finish(1, 1);
        assert!(!fleet.instances[0].log().contains(PASSWORD));
    }

    fn configure(&self, config: &mut Config) {
        config.brokers.clone_from(&self.address);
        config.kafka.set("security.protocol", "sasl_ssl").set("ssl.ca.location", &self.certificate);
    }

    fn oauth_outlives_its_tokens(&self) {
        let (app, calls, fetched) = (App::on(self.cluster, 2, &[]), Calls::default(), Arc::new(AtomicUsize::new(0)));
        let count = fetched.clone();
        let oauth = OAuth::new(move || {
            let fails = count.fetch_add(1, Ordering::Relaxed) == 1;
            async move { if fails { Err("the issuer is busy") } else { Ok(token(Duration::from_secs(8))) } }
        });
        let instance = app.start_with(app.calling(&calls), |config| {
            self.configure(config);
            config.oauth = Some(oauth);
        });
        let mut sent = 0;
        wait_for("several tokens", || {
            sent += 1;
            app.send([("a", &*sent.to_string())]);
            app.read(&app.output, sent);
            fetched.load(Ordering::Relaxed) >= 6
        });
        stop(instance);
        assert_eq!((app.read(&app.output, sent).len(), calls.total()), (sent, sent));
    }

    fn refusal(&self, change: impl FnOnce(&mut Config)) -> String {
        let app = App::on(self.cluster, 1, &[]);
        let mut config = app.config();
        self.configure(&mut config);
        config.connect_timeout = Duration::from_secs(3);
        change(&mut config);
        refusal(RUNTIME.block_on(app.counting().start(config)))
    }

    fn what_is_wrong_is_named(&self) {
        let scram = |config: &mut Config| {
            config
                .kafka
                .set("sasl.mechanism", "SCRAM-SHA-512")
                .set("sasl.username", "app")
                .set("sasl.password", "wr0ng");
        };
        let wrong_password =
            eventually(|| Some(self.refusal(scram)).filter(|it| it.contains("SASL authentication error")).ok_or(()));
        assert!(!wrong_password.unwrap().contains("wr0ng"));
        let unknown_issuer = self.refusal(|config| {
            scram(config);
            config.kafka.set("ssl.ca.location", "probe");
        });
        assert_says(&unknown_issuer, &["certificate verify failed"]);
        let expired =
            self.refusal(|config| config.oauth = Some(OAuth::new(|| async { Ok::<_, String>(token(Duration::ZERO)) })));
        assert_says(&expired, &["cannot get an OAuth token", "it has expired"]);
        assert_says(&self.refusal(|config| _ = config.kafka.set("sasl.mechanism", "OAUTHBEARER")), &["Config::oauth"]);
    }
}

#[test]
fn it_signs_in_over_tls_with_scram_or_oauth_and_says_why_it_cannot() {
    let brokers = Brokers::new();
    let secured = start(&brokers);
    std::thread::scope(|scope| {
        scope.spawn(|| secured.scram_works_and_shows_no_secret());
        scope.spawn(|| secured.oauth_outlives_its_tokens());
        secured.what_is_wrong_is_named();
    });
}
