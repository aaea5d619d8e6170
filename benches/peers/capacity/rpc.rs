//! Nomad's RPC as a client speaks it: MessagePack, on one stream of a yamux session.

use std::io::{self, Read, Write};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::dialer::Connection;

const START_MULTIPLEXING: u8 = 0x06;
const START_RPC: u8 = 0x01;
const DATA_FRAME: u8 = 0;
const NEW_STREAM: u8 = 1;

pub struct Session {
    connection: Connection,
    /// Of the frame that is being read.
    bytes_left: usize,
}

impl Session {
    pub fn open(mut connection: Connection) -> io::Result<Self> {
        connection.get_mut().write_all(&[START_MULTIPLEXING])?;
        connection.get_mut().write_all(&frame(NEW_STREAM, &[START_RPC]))?;
        Ok(Self { connection, bytes_left: 0 })
    }

    pub fn call<T: DeserializeOwned>(&mut self, method: &str, arguments: &Value) -> io::Result<T> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(rename = "Error")]
            error: String,
        }
        let header = json!({"ServiceMethod": method, "Seq": 0});
        let request = [&header, arguments].map(|part| rmp_serde::to_vec(part).unwrap()).concat();
        self.connection.get_mut().write_all(&frame(0, &request))?;
        let Header { error } = rmp_serde::from_read(&mut *self).map_err(io::Error::other)?;
        if !error.is_empty() {
            return Err(io::Error::other(format!("{method}: {error}")));
        }
        rmp_serde::from_read(self).map_err(io::Error::other)
    }
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.bytes_left == 0 {
            let mut header = [0; 12];
            self.connection.read_exact(&mut header)?;
            if header[1] == DATA_FRAME {
                self.bytes_left = u32::from_be_bytes(header[8..].try_into().unwrap()) as usize;
            }
        }
        let wanted = buffer.len().min(self.bytes_left);
        let count = self.connection.read(&mut buffer[..wanted])?;
        self.bytes_left -= count;
        Ok(count)
    }
}

fn frame(flags: u8, data: &[u8]) -> Vec<u8> {
    let (stream, length) = (1_u32.to_be_bytes(), (data.len() as u32).to_be_bytes());
    [&[0, DATA_FRAME, 0, flags], &stream, &length, data].concat()
}
