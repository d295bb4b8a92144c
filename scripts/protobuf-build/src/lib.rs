//! Stands in for the `protobuf-build` crate, whose packed protoc runs only on some platforms.
//! It offers just the calls that `raft-proto`'s build script makes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use protobuf_codegen_pure::{Codegen, Customize};

#[derive(Default)]
pub struct Builder {
    protos: Vec<PathBuf>,
    includes: Vec<String>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn search_dir_for_protos(&mut self, folder: &str) -> &mut Self {
        let files = fs::read_dir(folder).expect("the folder of .proto files");
        self.protos = files.map(|file| file.expect("a .proto file").path()).collect();
        self
    }

    pub fn includes(&mut self, folders: &[String]) -> &mut Self {
        self.includes = folders.to_vec();
        self
    }

    pub fn include_google_protos(&mut self) -> &mut Self {
        self
    }

    pub fn generate(&self) {
        let out = Path::new(&env::var("OUT_DIR").expect("cargo sets OUT_DIR")).join("protos");
        fs::create_dir_all(&out).expect("the output folder");
        Codegen::new()
            .out_dir(&out)
            .includes(&self.includes)
            .inputs(&self.protos)
            .customize(Customize { gen_mod_rs: Some(true), ..Customize::default() })
            .run()
            .expect("generated message types");
    }
}
