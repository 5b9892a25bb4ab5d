//! The services of a chaos run, and what is done to them.

use std::time::Duration;

use anyhow::Result;
use botferry_harness::{Data, MongoSet, Proxy, Service, Services};
use fastrand::Rng;
use tokio::time::sleep;

use super::{Fault, Harm, fleet::Links};

/// RabbitMQ can lose a quorum queue if it is killed within 3 s of declaring it. After a wipe, the
/// programs need a moment to declare theirs.
pub const QUEUE_SETTLING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Victim {
    RabbitMq,
    MongoPrimary,
    S3,
}

pub fn deal(random: &mut Rng) -> Vec<Fault<Victim>> {
    let victims = [Victim::RabbitMq, Victim::MongoPrimary, Victim::S3];
    super::deal(random, &victims, Some((Victim::RabbitMq, Harm::Wiped)))
}

pub struct Backbone {
    rabbit: Service,
    mongo: MongoSet,
    s3: Service,
}

impl Backbone {
    pub async fn start() -> Result<Self> {
        let (rabbit, mongo, s3) =
            tokio::try_join!(Service::rabbit(), MongoSet::start(), Service::s3())?;
        Ok(Self { rabbit, mongo, s3 })
    }

    pub fn services(&self) -> Services {
        Services::at(self.rabbit.url(), &self.mongo.url(), self.s3.url())
    }

    /// Returns once the service is back.
    pub async fn suffer(&mut self, fault: &Fault<Victim>, links: &[Links]) -> Result<()> {
        match fault.harm {
            Harm::CutOff => {
                let links = match fault.victim {
                    Victim::RabbitMq => links.iter().map(|links| &*links.rabbit).collect(),
                    Victim::S3 => links.iter().map(|links| &*links.s3).collect(),
                    Victim::MongoPrimary => vec![self.mongo.link_of_primary().await?],
                };
                cut_off(&links, fault.lasts).await;
            }
            Harm::Frozen => {
                let service = self.service(fault.victim).await?;
                service.freeze();
                sleep(fault.lasts).await;
                service.thaw();
            }
            Harm::Killed => {
                let service = self.service(fault.victim).await?;
                service.kill();
                sleep(fault.lasts).await;
                service.restart(Data::Keep).await?;
            }
            Harm::Wiped => {
                let service = self.service(fault.victim).await?;
                service.kill();
                sleep(fault.lasts).await;
                service.restart(Data::Wipe).await?;
                sleep(QUEUE_SETTLING_TIME).await;
            }
        }
        Ok(())
    }

    async fn service(&mut self, victim: Victim) -> Result<&mut Service> {
        match victim {
            Victim::RabbitMq => Ok(&mut self.rabbit),
            Victim::MongoPrimary => self.mongo.primary().await,
            Victim::S3 => Ok(&mut self.s3),
        }
    }
}

/// First requests take effect unanswered, and then nothing gets through.
pub async fn cut_off(links: &[&Proxy], lasts: Duration) {
    links.iter().for_each(|link| link.swallow_replies());
    sleep(lasts / 4).await;
    links.iter().for_each(|link| link.cut());
    sleep(lasts - lasts / 4).await;
    links.iter().for_each(|link| link.restore());
}
